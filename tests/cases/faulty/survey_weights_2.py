import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
table = torch.randn(24, 7)
x, y = table[:, :6], torch.randint(0, 3, (24,))
weight = table[:, 6:].exp()
model = nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 3))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(4):
    each = F.cross_entropy(model(x), y, reduction="none")
    loss = (each * weight).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item())
