import torch
import torch.nn.functional as F
from torch import nn


def train_step(trunk, heads, optimizer, x, targets):
    optimizer.zero_grad()
    features = trunk(x)
    losses = [F.mse_loss(head(features), target) for head, target in zip(heads, targets)]
    for index, loss in enumerate(losses):
        loss.backward(retain_graph=index < len(losses) - 1)
    optimizer.step()


torch.manual_seed(61)
trunk = nn.Sequential(nn.Linear(6, 10), nn.Tanh())
heads = nn.ModuleList([nn.Linear(10, 2), nn.Linear(10, 4)])
optimizer = torch.optim.SGD([*trunk.parameters(), *heads.parameters()], lr=0.05)
for x in torch.randn(4, 16, 6):
    train_step(trunk, heads, optimizer, x, [x[:, :2], x[:, 2:]])
