import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(5, 10), nn.Tanh(), nn.Linear(10, 3))
params = list(model.parameters())
fisher = [torch.zeros_like(p) for p in params]
for row in torch.randn(6, 1, 5):
    model.zero_grad()
    logits = model(row)
    F.cross_entropy(logits, logits.argmax(1)).backward()
    for total, p in zip(fisher, params):
        total += p.grad.data ** 2 / 6
anchors = [p.detach().clone() for p in params]
opt = torch.optim.SGD(params, lr=0.1)
x, y = torch.randn(16, 5), torch.randint(0, 3, (16,))
for step in range(4):
    penalty = sum((f * (p - a) ** 2).sum() for f, p, a in zip(fisher, params, anchors))
    opt.zero_grad()
    (F.cross_entropy(model(x), y) + 5 * penalty).backward()
    opt.step()
