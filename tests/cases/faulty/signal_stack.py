import torch
import torch.nn.functional as F
from torch import nn


def initialise(module):
    if isinstance(module, nn.Conv1d):
        nn.init.normal_(module.weight, std=0.01)
        nn.init.zeros_(module.bias)


def main():
    torch.manual_seed(23)
    convs = nn.ModuleList(nn.Conv1d(6, 6, 3, padding=1) for _ in range(9))
    convs.apply(initialise)
    head = nn.Linear(6, 2)
    optimizer = torch.optim.SGD([*convs.parameters(), *head.parameters()], lr=0.05)
    for _ in range(3):
        signal, labels = torch.randn(8, 6, 12), torch.randint(2, (8,))
        for conv in convs:
            signal = F.leaky_relu(conv(signal), 0.1)
        optimizer.zero_grad()
        F.cross_entropy(head(signal.mean(-1)), labels).backward()
        optimizer.step()


if __name__ == "__main__":
    main()
