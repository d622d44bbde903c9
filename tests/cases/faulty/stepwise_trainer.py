import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Trainer:
    def __init__(self, net, every):
        self.net, self.every, self.seen = net, every, 0
        self.optimizer = torch.optim.SGD(net.parameters(), lr=0.1)

    def backward(self, loss):
        (loss / self.every).backward()
        self.seen += 1
        if self.seen % self.every == 0:
            self.optimizer.step()
            self.optimizer.zero_grad()

    def fit(self, loader):
        for x, y in loader:
            loss = F.cross_entropy(self.net(x), y) / self.every
            self.backward(loss)


torch.manual_seed(42)
data = TensorDataset(torch.randn(36, 6), torch.randint(4, (36,)))
net = nn.Sequential(nn.Linear(6, 9), nn.ReLU(), nn.Linear(9, 4))
Trainer(net, every=3).fit(DataLoader(data, batch_size=6))
