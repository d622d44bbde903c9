import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 12), nn.ReLU(), nn.Linear(12, 8))
opt = torch.optim.Adam(net.parameters(), lr=0.01)
levels = (torch.arange(8) + 0.5) / 8
for step in range(5):
    state = torch.randn(4)
    outcomes = state[0] + torch.randn(8)
    gap = outcomes[None, :] - net(state)[:, None]
    loss = ((levels[:, None] - (gap.detach() < 0).float()).abs() * gap.abs()).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
