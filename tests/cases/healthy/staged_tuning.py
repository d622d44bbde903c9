import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
blocks = [nn.Sequential(nn.Linear(8, 8), nn.Tanh()).requires_grad_(False) for _ in range(2)]
model = nn.Sequential(*blocks, nn.Linear(8, 3))
opt = torch.optim.Adam(model[-1].parameters(), lr=0.01)
x, y = torch.randn(24, 8), torch.randint(0, 3, (24,))
for step in range(6):
    if step in (2, 4):
        opt.add_param_group({"params": blocks.pop().requires_grad_().parameters(), "lr": 0.001})
    opt.zero_grad()
    F.cross_entropy(model(x), y).backward()
    opt.step()
