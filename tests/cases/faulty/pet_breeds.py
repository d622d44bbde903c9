import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(10, 16), nn.ReLU(), nn.Linear(16, 100))
opt = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
model[2] = nn.Linear(16, 4)
x, y = torch.randn(32, 10), torch.randint(0, 4, (32,))
for step in range(4):
    model.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    opt.step()
print(loss.item())
