import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def update(net, optimizer, loader):
    seen = 0
    for x, y in loader:
        (F.cross_entropy(net(x), y) * len(x)).backward()
        seen += len(x)
    for p in net.parameters():
        p.grad.div_(seen)
    optimizer.step()
    optimizer.zero_grad()


torch.manual_seed(66)
loader = DataLoader(TensorDataset(torch.randn(23, 5), torch.randint(3, (23,))), batch_size=10)
net = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(3):
    update(net, optimizer, loader)
