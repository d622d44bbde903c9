import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
maker = nn.Linear(3, 2)
judge = nn.Sequential(nn.Linear(2, 8), nn.LeakyReLU(0.2), nn.Linear(8, 1))
maker_opt = torch.optim.Adam(maker.parameters(), lr=0.01)
judge_opt = torch.optim.Adam(judge.parameters(), lr=0.01)
for step in range(4):
    judge.zero_grad()
    F.softplus(-judge(torch.randn(16, 2) + 2)).mean().backward()
    made = maker(torch.randn(16, 3))
    judge_opt.zero_grad()
    F.softplus(judge(made.detach())).mean().backward()
    judge_opt.step()
    maker.zero_grad()
    F.softplus(-judge(made)).mean().backward()
    maker_opt.step()
