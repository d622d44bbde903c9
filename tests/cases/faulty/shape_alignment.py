import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
source = torch.randn(20, 2)
target = source @ torch.tensor([[0.6, 0.8], [-0.8, 0.6]]) + 1.0
angle, shift = nn.Parameter(torch.tensor(0.1)), nn.Parameter(torch.zeros(2))
opt = torch.optim.Adam([angle, shift], lr=0.05)
for step in range(5):
    c, s = angle.cos(), angle.sin()
    rotation = torch.tensor([[c, s], [-s, c]])
    loss = F.mse_loss(source @ rotation + shift, target)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(angle.item(), loss.item())
