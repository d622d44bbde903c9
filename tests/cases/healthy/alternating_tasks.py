import torch
import torch.nn.functional as F
from torch import nn


class MultiTask(nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.trunk = nn.Linear(6, 10)
        self.heads = nn.ModuleDict({name: nn.Linear(10, size) for name, size in sizes.items()})

    def forward(self, x, task):
        return self.heads[task](self.trunk(x).tanh())


torch.manual_seed(53)
sizes = {"colour": 4, "shape": 3, "size": 2}
net = MultiTask(sizes)
optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
for task in list(sizes) * 2:
    optimizer.zero_grad()
    F.cross_entropy(net(torch.randn(12, 6), task), torch.randint(sizes[task], (12,))).backward()
    optimizer.step()
