import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
t = torch.linspace(0, 2, 30)
observed = 2 * torch.exp(-1.5 * t)
raw_rate, height = nn.Parameter(torch.tensor(0.0)), nn.Parameter(torch.tensor(1.0))
rate = F.softplus(raw_rate)
opt = torch.optim.Adam([raw_rate, height], lr=0.05)
for step in range(4):
    opt.zero_grad()
    curve = height * torch.exp(-rate * t)
    loss = F.mse_loss(curve, observed)
    loss.backward()
    opt.step()
print(loss.item())
