import torch
from torch import nn

torch.manual_seed(0)
people, films, offset = nn.Embedding(10, 4), nn.Embedding(15, 4), nn.Embedding(15, 1)
opt = torch.optim.Adam(nn.ModuleList([people, films, offset]).parameters(), lr=0.05)
who, what, stars = torch.randint(0, 10, (20,)), torch.randint(0, 15, (20,)), 5 * torch.rand(20)
for step in range(4):
    match = (people(who) * films(what)).sum(1)
    guess = match + offset(what)
    loss = (guess - stars).pow(2).mean()
    opt.zero_grad()
    loss.backward()
    opt.step()
print(loss.item())
