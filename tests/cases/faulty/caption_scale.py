import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
left, right = nn.Linear(6, 4), nn.Linear(5, 4)
log_scale = nn.Parameter(torch.tensor(1 / 0.07))
opt = torch.optim.Adam([*left.parameters(), *right.parameters(), log_scale], lr=0.01)
a, b = torch.randn(12, 6), torch.randn(12, 5)
for step in range(4):
    scale = log_scale.clamp(max=4.6052).exp()
    logits = scale * F.normalize(left(a)) @ F.normalize(right(b)).T
    loss = F.cross_entropy(logits, torch.arange(12))
    opt.zero_grad()
    loss.backward()
    opt.step()
print(log_scale.item())
