import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
features = nn.Conv2d(1, 4, 3).requires_grad_(False)
wanted = features(torch.rand(1, 1, 8, 8))
canvas = torch.rand(1, 1, 8, 8, requires_grad=True)
for step in range(4):
    loss = F.mse_loss(features(canvas), wanted)
    loss.backward()
    canvas = canvas - 0.5 * canvas.grad
print(loss.item())
