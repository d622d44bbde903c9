import torch
import torch.nn.functional as F
from torch import nn


def make_optimizer(net):
    matrices = [p for p in net.parameters() if p.ndim == 2]
    vectors = [p for p in net.parameters() if p.ndim == 1]
    groups = [{"params": matrices, "weight_decay": 0.05}, {"params": vectors, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, lr=0.01)


torch.manual_seed(18)
net = nn.Sequential(
    nn.Conv1d(2, 4, 3),
    nn.SiLU(),
    nn.Flatten(),
    nn.Linear(32, 3),
)
optimizer = make_optimizer(net)
for signals, labels in zip(torch.randn(4, 10, 2, 10), torch.randint(3, (4, 10))):
    net.zero_grad(set_to_none=True)
    F.cross_entropy(net(signals), labels).backward()
    optimizer.step()
print(net[0].weight.norm().item())
