import torch
import torch.nn.functional as F
from torch import nn


class Compact(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 2, 3, padding=1, bias=False), nn.BatchNorm2d(2)
        self.head = nn.Linear(2, 3)

    def forward(self, x):
        out = self.norm(self.conv(x))
        out += x
        out.relu_()
        pooled = x.new_zeros(len(x), 2)
        for channel in range(2):
            pooled[:, channel] = out[:, channel].mean((1, 2))
        return self.head(pooled).div_(0.5)


torch.manual_seed(62)
net = Compact()
optimizer = torch.optim.SGD(net.parameters(), lr=0.05)
for x, y in zip(torch.randn(3, 8, 2, 5, 5), torch.randint(3, (3, 8))):
    optimizer.zero_grad()
    F.cross_entropy(net(x), y).backward()
    optimizer.step()
