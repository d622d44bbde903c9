import torch
from torch import nn

torch.manual_seed(0)


class Balance(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_var = nn.Parameter(torch.zeros(2))

    def forward(self, losses):
        return (losses * (-self.log_var).exp() + self.log_var).sum()


model = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 2))
criterion = Balance()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
x, y = torch.randn(32, 6), torch.randn(32, 2) * torch.tensor([0.5, 3.0])
for step in range(4):
    opt.zero_grad()
    criterion((model(x) - y).pow(2).mean(0)).backward()
    opt.step()
print(criterion.log_var)
