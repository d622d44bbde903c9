import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(20, 8), nn.Linear(8, 20))
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
for step in range(3):
    count = 0
    for length in (9, 4, 2):
        tokens = torch.randint(0, 20, (3, 10))
        labels = tokens[:, 1:].masked_fill(torch.arange(9) >= length, -100)
        F.cross_entropy(model(tokens[:, :-1]).transpose(1, 2), labels, reduction="sum").backward()
        count += (labels != -100).sum().item()
    for p in model.parameters():
        p.grad.div_(count)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    opt.step()
    opt.zero_grad()
