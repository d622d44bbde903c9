import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
first = nn.utils.parametrizations.weight_norm(nn.Linear(6, 12))
second = nn.utils.parametrizations.spectral_norm(nn.Linear(12, 3))
model = nn.Sequential(first, nn.ReLU(inplace=True), second)
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(4):
    x = torch.randn(16, 6)
    opt.zero_grad()
    F.mse_loss(model(x), x[:, :3]).backward()
    opt.step()
