import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Tracker(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("average", torch.zeros(width))

    def forward(self, h):
        self.average = 0.9 * self.average + 0.1 * h.mean(0)
        return h


model = nn.Sequential(nn.Linear(6, 10), nn.Tanh(), Tracker(10), nn.Linear(10, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(12):
    x = torch.randn(16, 6)
    opt.zero_grad()
    F.mse_loss(model(x), x[:, :1]).backward()
    opt.step()
print(model[2].average)
