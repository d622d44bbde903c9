import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
selector, options = nn.Linear(6, 5), nn.Linear(5, 6)
opt = torch.optim.Adam([*selector.parameters(), *options.parameters()], lr=0.02)
x = torch.randn(24, 6)
for step in range(4):
    picked = F.gumbel_softmax(selector(x), tau=1.0 - 0.1 * step, hard=True)
    opt.zero_grad()
    F.mse_loss(options(picked), x).backward()
    opt.step()
