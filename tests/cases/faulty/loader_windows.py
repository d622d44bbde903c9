import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def update(net, optimizer, loader):
    optimizer.zero_grad()
    for x, y in loader:
        loss = F.mse_loss(net(x), y)
        (loss / len(loader)).backward()
    optimizer.step()


def main():
    torch.manual_seed(41)
    data = TensorDataset(torch.randn(26, 5), torch.randn(26, 2))
    loader = DataLoader(data, batch_size=12)
    net = nn.Sequential(nn.Linear(5, 8), nn.GELU(), nn.Linear(8, 2))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for _ in range(3):
        update(net, optimizer, loader)


if __name__ == "__main__":
    main()
