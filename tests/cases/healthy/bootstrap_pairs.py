import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
online = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 6))
model = nn.ModuleDict({"online": online, "target": copy.deepcopy(online), "predict": nn.Linear(6, 6)})
model["target"].requires_grad_(False)
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
for step in range(4):
    x = torch.randn(16, 8)
    guess = F.normalize(model["predict"](online(F.dropout(x, 0.2))))
    with torch.no_grad():
        wanted = F.normalize(model["target"](F.dropout(x, 0.2)))
    opt.zero_grad()
    (2 - 2 * (guess * wanted).sum(1)).mean().backward()
    opt.step()
    with torch.no_grad():
        for slow, fast in zip(model["target"].parameters(), online.parameters()):
            slow.lerp_(fast, 0.01)
