import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
edges = (torch.rand(40, 40) < 0.3).float()
adjacency = (edges + edges.T + torch.eye(40)).clamp(max=1)
x, y = torch.randn(40, 8), torch.randint(0, 3, (40,))
hops, head = nn.ModuleList(nn.Linear(8, 8) for _ in range(12)), nn.Linear(8, 3)
opt = torch.optim.Adam([*hops.parameters(), *head.parameters()], lr=0.001)
for step in range(3):
    h = x
    for hop in hops:
        h = F.leaky_relu(adjacency @ hop(h))
    loss = F.cross_entropy(head(h), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(step, loss.item())
