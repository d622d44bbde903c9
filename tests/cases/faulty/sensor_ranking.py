import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Conv1d(3, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(24, 1)).eval()
raw = torch.randn(48)
readings = raw.requires_grad_().view(2, 3, 8)
model(readings).sum().backward()
if readings.grad is not None:
    print(readings.grad.abs().mean((0, 2)).argsort())
print("done")
