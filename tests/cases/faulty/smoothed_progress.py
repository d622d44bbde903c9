import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Meter:
    def __init__(self, decay=0.9):
        self.decay, self.value = decay, None

    def update(self, value):
        self.value = value if self.value is None else self.decay * self.value + (1 - self.decay) * value


def fit(net, loader, meter):
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    for x, y in loader:
        loss = F.cross_entropy(net(x), y)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        meter.update(loss)


torch.manual_seed(35)
meter = Meter()
data = TensorDataset(torch.randn(96, 4), torch.randint(3, (96,)))
fit(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3)), DataLoader(data, batch_size=8), meter)
print(f"smoothed loss {meter.value.item():.3f}")
