import torch
from torch import nn

torch.manual_seed(0)
policy = nn.Sequential(nn.Linear(4, 12), nn.Tanh(), nn.Linear(12, 3))
opt = torch.optim.Adam(policy.parameters(), lr=0.01)
states, actions, advantage = torch.randn(24, 4), torch.randint(0, 3, (24, 1)), torch.randn(24, 1)
old = policy(states).log_softmax(-1).gather(1, actions)
for epoch in range(3):
    new = policy(states).log_softmax(-1).gather(1, actions)
    ratio = (new - old).exp()
    loss = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item())
