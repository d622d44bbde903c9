import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
stem, block, gate, out = nn.Linear(4, 12), nn.Linear(12, 12), nn.Linear(1, 12), nn.Linear(12, 4)
for p in [*gate.parameters(), *out.parameters()]:
    nn.init.zeros_(p)
opt = torch.optim.AdamW(nn.ModuleList([stem, block, gate, out]).parameters(), lr=0.02)
for step in range(6):
    clean, noise, t = torch.randn(16, 4), torch.randn(16, 4), torch.rand(16, 1)
    h = stem((1 - t).sqrt() * clean + t.sqrt() * noise)
    h = h + gate(t) * F.gelu(block(F.layer_norm(h, (12,))))
    opt.zero_grad()
    F.mse_loss(out(h), noise).backward()
    opt.step()
