import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(10, 16), nn.Tanh(), nn.Linear(16, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
x, y = torch.randn(24, 10), torch.randint(0, 3, (24,))
for step in range(6):
    if step == 2:
        prune.l1_unstructured(model[0], "weight", amount=0.9)
    opt.zero_grad()
    F.cross_entropy(model(x), y).backward()
    opt.step()
prune.remove(model[0], "weight")
