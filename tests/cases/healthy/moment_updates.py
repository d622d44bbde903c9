import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(4, 10), nn.Tanh(), nn.Linear(10, 1))
params = list(model.parameters())
first, second = [torch.zeros_like(p) for p in params], [torch.zeros_like(p) for p in params]
x = torch.randn(32, 4)
for t in range(1, 7):
    loss = F.mse_loss(model(x), x[:, :1].sin())
    slopes = torch.autograd.grad(loss, params)
    with torch.no_grad():
        for p, g, m, v in zip(params, slopes, first, second):
            m.lerp_(g, 0.1)
            v.lerp_(g * g, 0.001)
            p -= 0.01 * (m / (1 - 0.9 ** t)) / ((v / (1 - 0.999 ** t)).sqrt() + 1e-8)
print(loss.item())
