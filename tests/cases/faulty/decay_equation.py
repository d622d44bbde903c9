import torch
from torch import nn


def derivative(values, points):
    return torch.autograd.grad(values, points, torch.ones_like(values), retain_graph=True)[0]


class Solver:
    def __init__(self):
        self.net = nn.Sequential(nn.Linear(1, 12), nn.Tanh(), nn.Linear(12, 1))
        self.optimizer = torch.optim.Adam(self.net.parameters(), lr=0.01)

    def step(self):
        t = torch.rand(24, 1, requires_grad=True)
        u = self.net(t)
        residual = derivative(u, t) + 0.5 * u
        loss = residual.square().mean() + (self.net(torch.zeros(1, 1)) - 1).square().mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss.item()


torch.manual_seed(37)
solver = Solver()
print([solver.step() for _ in range(4)])
