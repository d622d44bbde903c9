import torch
from torch import nn


def move_log_probs(net, boards, legal):
    scores = net(boards) + legal.float().log()
    return scores - scores.logsumexp(1, keepdim=True)


def main():
    torch.manual_seed(55)
    net = nn.Sequential(nn.Linear(9, 12), nn.Tanh(), nn.Linear(12, 9))
    optimizer = torch.optim.Adam(net.parameters(), lr=0.01)
    for _ in range(4):
        boards, played = torch.randn(10, 9), torch.randint(9, (10, 1))
        legal = (torch.rand(10, 9) < 0.5).scatter(1, played, True)
        loss = -move_log_probs(net, boards, legal).gather(1, played).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(loss.item())


main()
