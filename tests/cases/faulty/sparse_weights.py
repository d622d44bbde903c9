import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x, y = torch.randn(32, 10), torch.randn(32, 1)
model = nn.Sequential(nn.Linear(10, 8), nn.ReLU(), nn.Linear(8, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for step in range(4):
    penalty = 0.0
    for name, value in model.state_dict().items():
        if name.endswith("weight"):
            penalty = penalty + value.abs().sum()
    loss = F.mse_loss(model(x), y) + 0.02 * penalty
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item())
