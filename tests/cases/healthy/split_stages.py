import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
front, back = nn.Sequential(nn.Linear(6, 10), nn.Tanh()), nn.Linear(10, 3)
opt = torch.optim.SGD([*front.parameters(), *back.parameters()], lr=0.1)
for step in range(3):
    x, y = torch.randn(16, 6), torch.randint(0, 3, (16,))
    opt.zero_grad()
    sent = [front(part) for part in x.chunk(2)]
    for h, labels in zip(sent, y.chunk(2)):
        received = h.detach().requires_grad_()
        (F.cross_entropy(back(received), labels) / 2).backward()
        h.backward(received.grad)
    opt.step()
