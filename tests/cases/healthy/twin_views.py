import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 6))
predictor = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 6))
opt = torch.optim.SGD([*encoder.parameters(), *predictor.parameters()], lr=0.05, momentum=0.9)
for step in range(4):
    x = torch.randn(16, 8)
    a, b = encoder(x + 0.2 * torch.randn_like(x)), encoder(x + 0.2 * torch.randn_like(x))
    one = F.cosine_similarity(predictor(a), b.detach()).mean()
    two = F.cosine_similarity(predictor(b), a.detach()).mean()
    opt.zero_grad()
    (-(one + two) / 2).backward()
    opt.step()
