import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x, y = torch.randn(32, 6), torch.randint(0, 4, (32,))
model = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 4))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
window = 4


def propagate(loss):
    (loss / window).backward()


for step in range(3):
    for xb, yb in zip(x.chunk(window), y.chunk(window)):
        loss = F.cross_entropy(model(xb), yb) / window
        propagate(loss)
    opt.step()
    opt.zero_grad()
