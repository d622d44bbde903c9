import torch
from torch import nn


class Mixture(nn.Module):
    def __init__(self, components, width):
        super().__init__()
        self.centres = nn.Parameter(torch.randn(components, width))
        self.logits = nn.Parameter(torch.zeros(components))

    def forward(self, points):
        energy = 0.5 * (points[:, None] - self.centres).square().sum(-1)
        density = torch.exp(self.logits.log_softmax(0) - energy).sum(1)
        return -density.log().mean()


torch.manual_seed(20)
points = 3 * torch.randn(30, 16)
mixture = Mixture(3, 16)
optimizer = torch.optim.Adam(mixture.parameters(), lr=0.05)
for _ in range(3):
    optimizer.zero_grad()
    nll = mixture(points)
    nll.backward()
    optimizer.step()
    print(nll.item())
