import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 2))
params = list(model.parameters())
opt = torch.optim.SGD(params, lr=0.1)
for step in range(3):
    sums = [torch.zeros_like(p) for p in params]
    for x, y in zip(torch.randn(6, 1, 5), torch.randint(0, 2, (6, 1))):
        opt.zero_grad()
        F.cross_entropy(model(x), y).backward()
        nn.utils.clip_grad_norm_(params, 1.0)
        for total, p in zip(sums, params):
            total += p.grad
    for total, p in zip(sums, params):
        p.grad = (total + 0.5 * torch.randn_like(total)) / 6
    opt.step()
