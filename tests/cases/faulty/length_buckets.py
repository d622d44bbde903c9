import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x, y = torch.randn(32, 5), torch.randn(32, 2)
sizes = [20, 9, 3]
model = nn.Sequential(nn.Linear(5, 12), nn.GELU(), nn.Linear(12, 2))
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
for step in range(3):
    for xb, yb in zip(x.split(sizes), y.split(sizes)):
        loss = F.smooth_l1_loss(model(xb), yb)
        (loss / len(sizes)).backward()
    opt.step()
    opt.zero_grad()
