import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def attack(net, x, y, radius=0.1):
    probe = x.clone().requires_grad_()
    (slope,) = torch.autograd.grad(F.cross_entropy(net(probe), y), probe)
    return x + radius * slope.sign()


def main():
    torch.manual_seed(64)
    net = nn.Sequential(nn.Linear(6, 10), nn.Softplus(), nn.Linear(10, 2))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for x, y in DataLoader(TensorDataset(torch.randn(40, 6), torch.randint(2, (40,))), batch_size=10):
        loss = 0.5 * F.cross_entropy(net(x), y) + 0.5 * F.cross_entropy(net(attack(net, x, y)), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    main()
