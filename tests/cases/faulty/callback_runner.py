import torch
import torch.nn.functional as F
from torch import nn


class Runner:
    def __init__(self, net, callbacks):
        self.net, self.callbacks = net, callbacks
        self.optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)

    def run(self, batches):
        for x, y in batches:
            loss = F.l1_loss(self.net(x), y)
            loss.backward()
            for callback in self.callbacks:
                callback(self.net)
            self.optimizer.step()


def log_norm(net):
    print(sum(p.grad.square().sum().item() for p in net.parameters()) ** 0.5)


def reset(net):
    for p in net.parameters():
        p.grad.zero_()


torch.manual_seed(29)
runner = Runner(nn.Sequential(nn.Linear(5, 9), nn.Tanh(), nn.Linear(9, 2)), [log_norm, reset])
runner.run(zip(torch.randn(4, 12, 5), torch.randn(4, 12, 2)))
