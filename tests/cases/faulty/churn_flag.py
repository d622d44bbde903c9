import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x = torch.randn(32, 6)
y = (x[:, :1] > 0).float()
model = nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 1))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(4):
    chance = F.softmax(model(x), dim=1)
    loss = F.binary_cross_entropy(chance, y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(step, loss.item())
