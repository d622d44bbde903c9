import torch
import torch.nn.functional as F
from torch import nn

history = []


def record_balance(module, inputs, output):
    values = output.detach()
    values -= 0.5
    history.append(values.abs().mean().item())


torch.manual_seed(34)
net = nn.Sequential(nn.Linear(5, 8), nn.Sigmoid(), nn.Linear(8, 2))
net[1].register_forward_hook(record_balance)
optimizer = torch.optim.NAdam(net.parameters(), lr=0.01)
for x, y in zip(torch.randn(3, 10, 5), torch.randint(2, (3, 10))):
    optimizer.zero_grad()
    F.cross_entropy(net(x), y).backward()
    optimizer.step()
print(history)
