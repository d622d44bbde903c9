import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(1, 12), nn.Tanh(), nn.Linear(12, 1))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for step in range(3):
    opt.zero_grad()
    for task in range(3):
        phase, support, query = torch.rand(1), torch.randn(8, 1), torch.randn(8, 1)
        fast = dict(net.named_parameters())
        for inner in range(2):
            loss = F.mse_loss(torch.func.functional_call(net, fast, support), (support + phase).sin())
            slopes = torch.autograd.grad(loss, list(fast.values()), create_graph=True)
            fast = {k: v - 0.05 * g for (k, v), g in zip(fast.items(), slopes)}
        (F.mse_loss(torch.func.functional_call(net, fast, query), (query + phase).sin()) / 3).backward()
    opt.step()
