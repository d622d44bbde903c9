import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(9, 16), nn.Tanh(), nn.Linear(16, 5))
opt = torch.optim.Adam(policy.parameters(), lr=0.01)
for step in range(3):
    boards, played = torch.randn(8, 9), torch.randint(0, 3, (8, 1))
    chances = policy(boards).softmax(-1)
    chances[:, 3:] = 0
    chances = chances / chances.sum(-1, keepdim=True)
    loss = -chances.gather(1, played).log().mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
