import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
scorer = nn.Sequential(nn.Linear(5, 10), nn.Tanh(), nn.Linear(10, 1))
opt = torch.optim.Adam(scorer.parameters(), lr=0.01)
for step in range(4):
    pages, grade = torch.randn(12, 5), torch.randint(0, 4, (12,))
    score = scorer(pages)
    margin = score - score.squeeze(1)
    loss = F.softplus(-margin)[grade[:, None] > grade].mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
