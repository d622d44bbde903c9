import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
actor, critic = nn.Linear(4, 3), nn.Linear(4, 1)
opt = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=0.05)
states, returns = torch.randn(32, 4), torch.randn(32)
with torch.no_grad():
    behaviour = torch.distributions.Categorical(logits=actor(states))
    actions = behaviour.sample()
    old = behaviour.log_prob(actions)
    advantage = returns - critic(states).squeeze(1)
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
for epoch in range(3):
    for rows in torch.randperm(32).chunk(2):
        now = torch.distributions.Categorical(logits=actor(states[rows]))
        ratio = (now.log_prob(actions[rows]) - old[rows]).exp()
        gain = torch.min(ratio * advantage[rows], ratio.clamp(0.8, 1.2) * advantage[rows]).mean()
        fit = F.mse_loss(critic(states[rows]).squeeze(1), returns[rows])
        opt.zero_grad()
        (0.5 * fit - gain - 0.01 * now.entropy().mean()).backward()
        opt.step()
