import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
online = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))
target = copy.deepcopy(online)
opt = torch.optim.Adam(online.parameters(), lr=0.01)
for step in range(6):
    s, s2, a, r = torch.randn(16, 4), torch.randn(16, 4), torch.randint(0, 3, (16, 1)), torch.randn(16, 1)
    best = online(s2).argmax(1, keepdim=True)
    goal = r + 0.99 * target(s2).gather(1, best).detach()
    loss = F.smooth_l1_loss(online(s).gather(1, a), goal)
    opt.zero_grad()
    loss.backward()
    nn.utils.clip_grad_value_(online.parameters(), 1.0)
    opt.step()
    if step % 3 == 2:
        target.load_state_dict(online.state_dict())
