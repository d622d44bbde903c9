import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
layers = []
for depth in range(10):
    conv = nn.Conv2d(6, 6, 3, padding=1)
    nn.init.normal_(conv.weight, std=0.01)
    layers += [conv, nn.ReLU()]
model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(6 * 36, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
x, y = torch.randn(8, 6, 6, 6), torch.randint(0, 3, (8,))
for step in range(3):
    opt.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    opt.step()
print(loss.item())
