import torch
import torch.nn.functional as F
from torch import nn


class Unit(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.branch = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.Sigmoid())

    def forward(self, x):
        return x + 0.2 * (self.branch(x) - 0.5)


torch.manual_seed(57)
tower = nn.Sequential(*(Unit(8) for _ in range(20)), nn.Linear(8, 2))
optimizer = torch.optim.Adam(tower.parameters(), lr=3e-3)
for x, y in zip(torch.randn(3, 12, 8), torch.randint(2, (3, 12))):
    optimizer.zero_grad()
    F.cross_entropy(tower(x), y).backward()
    optimizer.step()
print(tower[0].branch[1].weight.grad.norm().item(), tower[19].branch[1].weight.grad.norm().item())
