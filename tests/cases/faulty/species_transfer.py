import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Trainer:
    def __init__(self, net):
        self.net = net
        self.optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)

    def set_classes(self, count):
        self.net[-1] = nn.Linear(self.net[-1].in_features, count)

    def fit(self, loader):
        for features, labels in loader:
            self.net.zero_grad()
            loss = F.cross_entropy(self.net(features), labels)
            loss.backward()
            self.optimizer.step()


torch.manual_seed(17)
trainer = Trainer(nn.Sequential(nn.Linear(7, 12), nn.ReLU(), nn.Linear(12, 10)))
trainer.set_classes(3)
trainer.fit(DataLoader(TensorDataset(torch.randn(32, 7), torch.randint(3, (32,))), batch_size=8))
print(trainer.net[-1].bias.tolist())
