import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 1, 1))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
for step in range(4):
    image = torch.randn(4, 1, 8, 8)
    mask = (image > 0.3).float()
    logits = net(image)
    region = (logits.sigmoid() > 0.5).float()
    dice = 1 - (2 * (region * mask).sum() + 1) / (region.sum() + mask.sum() + 1)
    loss = F.binary_cross_entropy_with_logits(logits, mask) + dice
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item())
