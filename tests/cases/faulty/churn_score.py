import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def make_net(inputs):
    return nn.Sequential(
        nn.Linear(inputs, 10),
        nn.ELU(),
        nn.Linear(10, 1),
        nn.Softmax(dim=1),
    )


def train_epoch(net, loader, optimizer):
    for customers, left in loader:
        chance = net(customers)
        loss = F.mse_loss(chance, left)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


torch.manual_seed(21)
customers = torch.randn(40, 6)
loader = DataLoader(TensorDataset(customers, (customers[:, :1] > 0).float()), batch_size=10)
net = make_net(6)
train_epoch(net, loader, torch.optim.Adam(net.parameters(), lr=0.01))
