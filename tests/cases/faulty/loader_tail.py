import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
data = torch.utils.data.TensorDataset(torch.randn(48, 6), torch.randint(0, 3, (48,)))
loader = torch.utils.data.DataLoader(data, batch_size=8)
model = nn.Sequential(nn.Linear(6, 10), nn.Tanh(), nn.Linear(10, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
every = 4
for epoch in range(2):
    for i, (x, y) in enumerate(loader, 1):
        loss = F.cross_entropy(model(x), y) / every
        loss.backward()
        if i % every == 0 or i == len(loader):
            opt.step()
            opt.zero_grad()
