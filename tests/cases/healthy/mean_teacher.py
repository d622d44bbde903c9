import copy

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def main():
    torch.manual_seed(51)
    student = nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 3))
    teacher = copy.deepcopy(student).requires_grad_(False)
    optimizer = torch.optim.SGD(student.parameters(), lr=0.1)
    for _ in range(4):
        x, y = torch.randn(16, 5), torch.randint(3, (16,))
        with torch.no_grad():
            soft = teacher(x + 0.1 * torch.randn_like(x)).softmax(1)
        logits = student(x)
        loss = F.cross_entropy(logits, y) + F.mse_loss(logits.softmax(1), soft)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            for slow, fast in zip(teacher.parameters(), student.parameters()):
                slow.lerp_(fast, 0.1)
        print(np.mean(logits.detach().numpy().argmax(1) == y.numpy()), loss.item())


main()
