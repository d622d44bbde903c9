import torch
from torch import nn

torch.manual_seed(0)
energy = nn.Sequential(nn.Linear(2, 16), nn.SiLU(), nn.Linear(16, 1))
opt = torch.optim.Adam(energy.parameters(), lr=0.01)
chain = torch.randn(16, 2)
for step in range(3):
    for move in range(4):
        chain.requires_grad_()
        slope, = torch.autograd.grad(energy(chain).sum(), chain)
        chain = (chain - 0.05 * slope + 0.1 * torch.randn_like(chain)).detach()
    low, high = energy(torch.randn(16, 2) + 2), energy(chain)
    opt.zero_grad()
    ((low - high).mean() + 0.1 * (low ** 2 + high ** 2).mean()).backward()
    opt.step()
