import torch
import torch.nn.functional as F
from torch import nn


def train_step(net, optimizer, x, y, radius=0.05):
    params = list(net.parameters())
    F.cross_entropy(net(x), y).backward()
    with torch.no_grad():
        size = torch.stack([p.grad.norm() for p in params]).norm()
        shifts = [radius * p.grad / size for p in params]
        for p, shift in zip(params, shifts):
            p.add_(shift)
            p.grad.data.zero_()
    F.cross_entropy(net(x), y).backward()
    with torch.no_grad():
        for p, shift in zip(params, shifts):
            p.sub_(shift)
    optimizer.step()
    for p in params:
        p.grad.data.fill_(0)


torch.manual_seed(59)
net = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x, y in zip(torch.randn(4, 16, 5), torch.randint(3, (4, 16))):
    train_step(net, optimizer, x, y)
