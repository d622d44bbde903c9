import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 2))
opts = {p: torch.optim.Adam([p], lr=0.01, foreach=False) for p in model.parameters()}


def apply(p):
    opts[p].step()
    opts[p].zero_grad()


for p in model.parameters():
    p.register_post_accumulate_grad_hook(apply)
for step in range(4):
    x = torch.randn(16, 6)
    F.mse_loss(model(x), x[:, :2]).backward()
