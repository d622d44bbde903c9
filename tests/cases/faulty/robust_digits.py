import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def perturb(net, images, labels, radius=0.05):
    images = images.clone().requires_grad_()
    F.cross_entropy(net(images), labels).backward()
    return (images + radius * images.grad.sign()).detach()


def train(net, loader):
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    for images, labels in loader:
        optimizer.zero_grad()
        harder = perturb(net, images, labels)
        loss = F.cross_entropy(net(harder), labels)
        loss.backward()
        optimizer.step()


torch.manual_seed(28)
data = TensorDataset(torch.rand(32, 4, 4), torch.randint(4, (32,)))
train(nn.Sequential(nn.Flatten(), nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, 4)), DataLoader(data, batch_size=8))
