import torch
import torch.nn.functional as F
from torch import nn


def fit(points, sides, passes):
    plane = nn.Linear(2, 1)
    nn.init.zeros_(plane.weight)
    optimizer = torch.optim.SGD(plane.parameters(), lr=0.1)
    for _ in range(passes):
        optimizer.zero_grad()
        hinge = F.relu(1 - sides * plane(points).squeeze(1)).mean()
        hinge.backward()
        optimizer.step()
        print(hinge.item())
    return plane


torch.manual_seed(56)
sides = torch.tensor([1.0, -1.0]).repeat(12)
points = 2 * sides[:, None] + 0.3 * torch.randn(24, 2)
fit(points, sides, passes=8)
