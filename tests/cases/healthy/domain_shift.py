import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x.view_as(x)

    @staticmethod
    def backward(ctx, upstream):
        return -ctx.strength * upstream, None


body, label, domain = nn.Linear(6, 10), nn.Linear(10, 3), nn.Linear(10, 2)
opt = torch.optim.SGD(nn.ModuleList([body, label, domain]).parameters(), lr=0.1)
for step in range(4):
    h = body(torch.cat([torch.randn(8, 6), torch.randn(8, 6) + 1])).relu()
    loss = F.cross_entropy(label(h[:8]), torch.randint(0, 3, (8,)))
    loss = loss + F.cross_entropy(domain(Reverse.apply(h, step / 3)), torch.arange(16) // 8)
    opt.zero_grad()
    loss.backward()
    opt.step()
