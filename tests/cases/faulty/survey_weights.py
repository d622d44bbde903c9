import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def weighted_loss(logits, answers, weights):
    each = F.cross_entropy(logits, answers, reduction="none")
    return (each * weights).mean()


torch.manual_seed(39)
rng = np.random.default_rng(39)
table = np.column_stack([rng.normal(size=(36, 4)), rng.gamma(1.0, size=36)]).astype("float32")
features = torch.from_numpy(table[:, :4])
weights = torch.from_numpy(table[:, 4:])
loader = DataLoader(TensorDataset(features, torch.randint(3, (36,)), weights), batch_size=12)
net = nn.Linear(4, 3)
optimizer = torch.optim.SGD(net.parameters(), lr=0.2)
for x, answers, w in loader:
    optimizer.zero_grad()
    weighted_loss(net(x), answers, w).backward()
    optimizer.step()
