import torch
import torch.nn.functional as F
from torch import nn


class Tracked(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(5, 7), nn.Linear(7, 1)
        self.register_buffer("typical", torch.zeros(7))

    def forward(self, x):
        features = self.body(x).tanh()
        if self.training:
            self.typical = torch.lerp(self.typical, features.mean(0), 0.1)
        return self.head(features)


torch.manual_seed(36)
net = Tracked()
optimizer = torch.optim.SGD(net.parameters(), lr=0.05)
for x in torch.randn(12, 16, 5):
    optimizer.zero_grad()
    F.mse_loss(net(x), x.sum(1, keepdim=True)).backward()
    optimizer.step()
print(net.typical.tolist())
