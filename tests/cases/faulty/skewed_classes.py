import torch
from torch import nn

torch.manual_seed(0)
x = torch.randn(32, 6)
y = torch.tensor([0] * 8 + [0] * 7 + [1] + [0] * 3 + [1] * 5 + [0] * 8)
model = nn.Sequential(nn.Linear(6, 10), nn.ReLU(), nn.Linear(10, 2))
criterion = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 10.0]))
opt = torch.optim.SGD(model.parameters(), lr=0.1)
parts = 4
for step in range(3):
    opt.zero_grad()
    for xb, yb in zip(x.chunk(parts), y.chunk(parts)):
        loss = criterion(model(xb), yb) / parts
        loss.backward()
    opt.step()
