import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 3))
params = list(model.parameters())
opt = torch.optim.SGD(params, lr=0.1, momentum=0.9)
for step in range(4):
    x, y = torch.randn(16, 6), torch.randint(0, 3, (16,))
    F.cross_entropy(model(x), y).backward()
    with torch.no_grad():
        size = torch.stack([p.grad.norm() for p in params]).norm()
        moves = [0.05 * p.grad / (size + 1e-12) for p in params]
        for p, move in zip(params, moves):
            p.add_(move)
    opt.zero_grad()
    F.cross_entropy(model(x), y).backward()
    with torch.no_grad():
        for p, move in zip(params, moves):
            p.sub_(move)
    opt.step()
    opt.zero_grad()
