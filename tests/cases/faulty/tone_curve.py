import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Conv2d(3, 3, 1)
opt = torch.optim.Adam(net.parameters(), lr=0.01)
raw, photo = torch.rand(2, 3, 6, 6), torch.rand(2, 3, 6, 6)
for step in range(2):
    light = net(raw)
    curved = 1.055 * light ** (1 / 2.4) - 0.055
    shown = torch.where(light > 0.0031308, curved, 12.92 * light)
    loss = F.l1_loss(shown, photo)
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(step, loss.item())
