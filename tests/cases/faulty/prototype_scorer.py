import functools

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(6, 4)
        self.prototypes = nn.Parameter(torch.randn(3, 4))

    @functools.cached_property
    def directions(self):
        return F.normalize(self.prototypes, dim=1)

    def forward(self, x):
        return self.project(x) @ self.directions.T


torch.manual_seed(31)
scorer = Scorer()
optimizer = torch.optim.SGD(scorer.parameters(), lr=0.1)
for x, y in DataLoader(TensorDataset(torch.randn(24, 6), torch.randint(3, (24,))), batch_size=8):
    optimizer.zero_grad()
    F.cross_entropy(scorer(x), y).backward()
    optimizer.step()
