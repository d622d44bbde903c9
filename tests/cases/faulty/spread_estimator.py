import torch
from torch import nn


class Estimator(nn.Module):
    def __init__(self):
        super().__init__()
        self.centre = nn.Linear(4, 1)
        self.log_scale = nn.Parameter(torch.full((1,), -3.0))

    def forward(self, x):
        log_scale = self.log_scale.clamp(min=-2.0, max=2.0)
        return torch.distributions.Normal(self.centre(x), log_scale.exp())


torch.manual_seed(22)
x = torch.randn(48, 4)
y = x[:, :1] + 0.8 * torch.randn(48, 1)
estimator = Estimator()
optimizer = torch.optim.Adam(estimator.parameters(), lr=0.05)
for _ in range(6):
    estimator.zero_grad()
    estimator(x).log_prob(y).mean().neg().backward()
    optimizer.step()
print(estimator.log_scale.item())
