import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
body, last = nn.Linear(6, 10), nn.Linear(10, 6)
judge = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1)).requires_grad_(False)
opt = torch.optim.Adam([*body.parameters(), *last.parameters()], lr=0.01)
for step in range(4):
    x = torch.randn(16, 6)
    made = last(body(x).tanh())
    rebuild, realism = F.l1_loss(made, x), -judge(made).mean()
    one, = torch.autograd.grad(rebuild, last.weight, retain_graph=True)
    two, = torch.autograd.grad(realism, last.weight, retain_graph=True)
    weight = (one.norm() / (two.norm() + 1e-4)).clamp(0, 1e4).detach()
    opt.zero_grad()
    (rebuild + 0.5 * weight * realism).backward()
    opt.step()
