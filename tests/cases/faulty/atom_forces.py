import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
potential = nn.Sequential(nn.Linear(3, 16), nn.SiLU(), nn.Linear(16, 1))
opt = torch.optim.Adam(potential.parameters(), lr=0.01)
for step in range(4):
    sites = torch.randn(16, 3)
    true_energy, true_force = sites.pow(2).sum(1), -2 * sites
    sites.requires_grad_()
    energy = potential(sites).squeeze(1)
    force = -torch.autograd.grad(energy, sites, torch.ones_like(energy), retain_graph=True)[0]
    loss = F.mse_loss(energy, true_energy) + 10 * F.mse_loss(force, true_force)
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item())
