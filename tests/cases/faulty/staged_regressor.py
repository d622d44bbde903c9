import torch
import torch.nn.functional as F
from torch import nn


def build(width, depth):
    stages = nn.ModuleList([nn.Linear(width, width) for _ in range(depth)])
    return nn.ModuleDict({"stages": stages, "readout": nn.Linear(width, 1)})


def predict(net, rows):
    for index in range(len(net["stages"]) - 1):
        rows = rows + torch.tanh(net["stages"][index](rows))
    return net["readout"](rows).flatten()


def main():
    torch.manual_seed(16)
    net = build(width=6, depth=3)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.03, momentum=0.9)
    for _ in range(5):
        rows = torch.randn(20, 6)
        net.zero_grad()
        F.huber_loss(predict(net, rows), rows[:, 0] * rows[:, 1]).backward()
        optimizer.step()


main()
