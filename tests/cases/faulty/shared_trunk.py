import torch
import torch.nn.functional as F
from torch import nn


def backprop(loss, optimizer):
    optimizer.zero_grad()
    loss.backward()


def main():
    torch.manual_seed(30)
    trunk, topic, length = nn.Linear(6, 10), nn.Linear(10, 3), nn.Linear(10, 1)
    optimizer = torch.optim.Adam(nn.ModuleList([trunk, topic, length]).parameters(), lr=0.01)
    for _ in range(4):
        posts, topics = torch.randn(12, 6), torch.randint(3, (12,))
        replies, lengths = torch.randn(12, 6), torch.rand(12, 1)
        backprop(F.cross_entropy(topic(trunk(posts).relu()), topics), optimizer)
        backprop(F.mse_loss(length(trunk(replies).relu()), lengths), optimizer)
        optimizer.step()


if __name__ == "__main__":
    main()
