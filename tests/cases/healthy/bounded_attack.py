import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(3):
    x, y = torch.randn(16, 8), torch.randint(0, 3, (16,))
    delta = torch.zeros_like(x, requires_grad=True)
    for attempt in range(3):
        F.cross_entropy(model(x + delta), y).backward()
        delta.data = (delta + 0.04 * delta.grad.sign()).clamp(-0.1, 0.1).detach()
        delta.grad.zero_()
    loss = F.cross_entropy(model(x + delta.detach()), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
