import torch
import torch.nn.functional as F
from torch import nn


class Keeper(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.write = nn.Linear(3, width)
        self.drive = nn.Linear(2, width)
        self.keep = nn.Parameter(torch.full((width,), -1.5))
        self.read = nn.Linear(width, 3)

    def forward(self, note, chatter):
        memory = self.write(note)
        for word in chatter:
            gate = self.keep.sigmoid()
            memory = gate * memory + (1 - gate) * self.drive(word).tanh()
        return self.read(memory)


torch.manual_seed(24)
keeper = Keeper()
for _ in range(3):
    note = torch.randn(12, 3)
    loss = F.mse_loss(keeper(note, torch.randn(18, 12, 2)), note)
    keeper.zero_grad()
    loss.backward()
    with torch.no_grad():
        for p in keeper.parameters():
            p.sub_(p.grad, alpha=0.1)
print(keeper.write.weight.grad.norm().item(), keeper.read.weight.grad.norm().item())
