import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
place, cell, out = nn.Embedding(10, 4), nn.GRUCell(4, 8), nn.Linear(8, 1)
opt = torch.optim.Adam(nn.ModuleList([place, cell, out]).parameters(), lr=0.01)
x, y = torch.randn(5, 6, 4), torch.randn(6, 1)
for step in range(3):
    position, state = torch.zeros(6, dtype=torch.long), torch.zeros(6, 8)
    for frame in x:
        state = cell(frame + place(position), state)
        position += 1
    opt.zero_grad()
    F.mse_loss(out(state), y).backward()
    opt.step()
