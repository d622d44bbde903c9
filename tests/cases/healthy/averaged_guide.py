import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
student = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 3))
teacher = copy.deepcopy(student)
opt = torch.optim.SGD(student.parameters(), lr=0.1)
for step in range(5):
    x, y, extra = torch.randn(8, 6), torch.randint(0, 3, (8,)), torch.randn(16, 6)
    guide = teacher(extra + 0.1 * torch.randn_like(extra)).softmax(1).detach()
    loss = F.cross_entropy(student(x), y) + step / 4 * F.mse_loss(student(extra).softmax(1), guide)
    opt.zero_grad()
    loss.backward()
    opt.step()
    for slow, fast in zip(teacher.parameters(), student.parameters()):
        slow.data.mul_(0.99).add_(fast.data, alpha=0.01)
