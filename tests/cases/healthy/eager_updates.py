import torch
import torch.nn.functional as F
from torch import nn


def attach_optimizers(net):
    optimizers = {p: torch.optim.Adam([p], lr=0.02) for p in net.parameters()}

    def apply(p):
        optimizers[p].step()
        optimizers[p].zero_grad()

    for p in net.parameters():
        p.register_post_accumulate_grad_hook(apply)


torch.manual_seed(60)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
attach_optimizers(net)
x = torch.randn(24, 4)
for _ in range(4):
    loss = F.mse_loss(net(x), x[:, :1] - x[:, 1:2])
    loss.backward()
    print(loss.item())
