import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
trunk, policy, baseline = nn.Linear(4, 12), nn.Linear(12, 2), nn.Linear(12, 1)
opt = torch.optim.Adam(nn.ModuleList([trunk, policy, baseline]).parameters(), lr=0.01)
for length in (3, 5, 6, 9):
    saved, rewards = [], []
    for t in range(length):
        h = trunk(torch.randn(4)).relu()
        choice = torch.distributions.Categorical(policy(h).softmax(-1))
        action = choice.sample()
        saved.append((choice.log_prob(action), baseline(h)[0]))
        rewards.append(action.item() + 0.1)
    total, terms = 0.0, []
    for (logp, value), reward in zip(reversed(saved), reversed(rewards)):
        total = reward + 0.9 * total
        terms.append(-logp * (total - value.item()) + F.smooth_l1_loss(value, torch.tensor(total)))
    opt.zero_grad()
    torch.stack(terms).sum().backward()
    opt.step()
