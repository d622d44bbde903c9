import torch
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Linear(1, 12), nn.Tanh(), nn.Linear(12, 1))
opt = torch.optim.LBFGS(net.parameters(), max_iter=4, line_search_fn="strong_wolfe")
x = torch.linspace(0, 1, 20).view(-1, 1).requires_grad_()
source, ends = torch.sin(3.14159 * x.detach()), torch.tensor([[0.0], [1.0]])


def closure():
    opt.zero_grad()
    slope, = torch.autograd.grad(net(x).sum(), x, create_graph=True)
    bend, = torch.autograd.grad(slope.sum(), x, create_graph=True)
    loss = (bend + source).pow(2).mean() + net(ends).pow(2).mean()
    loss.backward()
    return loss


for step in range(2):
    print(opt.step(closure).item())
