import torch
from torch import nn

torch.manual_seed(0)
x, level = torch.randn(24, 5), torch.randn(24, 3)
level[torch.rand(24, 3) < 0.1] = float("nan")
model = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(2):
    squared = (model(x) - level) ** 2
    loss = squared[~level.isnan()].mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(step, loss.item())
