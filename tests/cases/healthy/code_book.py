import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder, book, decoder = nn.Linear(8, 4), nn.Embedding(16, 4), nn.Linear(4, 8)
opt = torch.optim.Adam(nn.ModuleList([encoder, book, decoder]).parameters(), lr=0.01)
for step in range(4):
    x = torch.randn(16, 8)
    z = encoder(x)
    distance = z.pow(2).sum(1, keepdim=True) + book.weight.pow(2).sum(1) - 2 * z @ book.weight.T
    q = book(distance.argmin(1))
    loss = F.mse_loss(decoder(z + (q - z).detach()), x)
    loss = loss + F.mse_loss(q, z.detach()) + 0.25 * F.mse_loss(z, q.detach())
    opt.zero_grad()
    loss.backward()
    opt.step()
