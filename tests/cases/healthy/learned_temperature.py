import torch
import torch.nn.functional as F
from torch import nn


def train(net, log_temperature, batches):
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    for x, y in batches:
        optimizer.zero_grad()
        F.cross_entropy(net(x) / log_temperature.exp(), y).backward()
        optimizer.step()
        with torch.no_grad():
            log_temperature -= 0.1 * log_temperature.grad
            log_temperature.clamp_(-2, 2)
        log_temperature.grad = None


torch.manual_seed(54)
log_temperature = nn.Parameter(torch.zeros(()))
train(nn.Linear(5, 3), log_temperature, zip(torch.randn(5, 16, 5), torch.randint(3, (5, 16))))
print(log_temperature.item())
