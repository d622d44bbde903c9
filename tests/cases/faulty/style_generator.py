import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
hyper, layer, head = nn.Linear(4, 30), nn.Linear(6, 5), nn.Linear(5, 1)
opt = torch.optim.Adam([*hyper.parameters(), layer.bias, *head.parameters()], lr=0.01)
style, x, y = torch.randn(4), torch.randn(16, 6), torch.randn(16, 1)
for step in range(4):
    layer.weight = nn.Parameter(hyper(style).view(5, 6))
    loss = F.mse_loss(head(layer(x).tanh()), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item())
