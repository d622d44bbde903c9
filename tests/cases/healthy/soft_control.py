import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
actor, critic = nn.Linear(3, 2), nn.Sequential(nn.Linear(4, 12), nn.Tanh(), nn.Linear(12, 1))
slow, log_alpha = copy.deepcopy(critic), torch.zeros(1, requires_grad=True)
opts = [torch.optim.Adam(p, lr=0.01) for p in (critic.parameters(), actor.parameters(), [log_alpha])]


def act(s):
    mean, log_std = actor(s).chunk(2, 1)
    normal = torch.distributions.Normal(mean, log_std.clamp(-5, 2).exp())
    u = normal.rsample()
    return torch.cat([s, u.tanh()], 1), normal.log_prob(u) - (1 - u.tanh() ** 2 + 1e-6).log()


def update(opt, loss):
    opt.zero_grad()
    loss.backward()
    opt.step()


for step in range(4):
    seen, reward, alpha = torch.randn(16, 4), torch.randn(16, 1), log_alpha.exp().item()
    with torch.no_grad():
        pair, logp = act(torch.randn(16, 3))
        goal = reward + 0.99 * (slow(pair) - alpha * logp)
        torch._foreach_lerp_(list(slow.parameters()), list(critic.parameters()), 0.05)
    update(opts[0], F.mse_loss(critic(seen), goal))
    pair, logp = act(seen[:, :3])
    update(opts[1], (alpha * logp - critic(pair)).mean())
    update(opts[2], -(log_alpha * (logp.detach() - 1)).mean())
