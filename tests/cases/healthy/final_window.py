import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
batches = list(zip(torch.randn(43, 5).split(8), torch.randn(43, 1).split(8)))
model = nn.Sequential(nn.Linear(5, 10), nn.LayerNorm(10), nn.ReLU(), nn.Linear(10, 1))
opt = torch.optim.SGD(model.parameters(), lr=0.05)
for epoch in range(2):
    for start in range(0, len(batches), 4):
        window = batches[start:start + 4]
        rows = sum(len(x) for x, _ in window)
        for x, y in window:
            (F.mse_loss(model(x), y) * (len(x) / rows)).backward()
        opt.step()
        opt.zero_grad(set_to_none=False)
