import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 2))
params = list(model.parameters())
opt = torch.optim.Adam(params, lr=0.01)
for step in range(4):
    x = torch.randn(16, 6)
    out, flat = model(x), []
    for task in range(2):
        opt.zero_grad()
        F.mse_loss(out[:, task], x[:, task]).backward(retain_graph=task == 0)
        flat.append(torch.cat([p.grad.flatten() for p in params]))
    a, b = flat
    clash = (a @ b).clamp(max=0)
    merged = a - clash / (b @ b) * b + b - clash / (a @ a) * a
    for p, piece in zip(params, merged.split([p.numel() for p in params])):
        p.grad = piece.view_as(p)
    opt.step()
