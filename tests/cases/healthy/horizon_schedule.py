import torch
from torch import nn


def rollout_cost(controller, position, horizon):
    cost = 0.0
    for _ in range(horizon):
        position = position + 0.1 * controller(position).tanh()
        cost += position.square().mean()
    return cost / horizon


torch.manual_seed(63)
controller = nn.Linear(2, 2)
optimizer = torch.optim.Adam(controller.parameters(), lr=0.05)
total = torch.zeros(())
for horizon in range(2, 11):
    cost = rollout_cost(controller, torch.randn(8, 2), horizon)
    optimizer.zero_grad()
    cost.backward()
    optimizer.step()
    total += cost.detach()
print(total.item() / 9)
