import torch
import torch.nn.functional as F
from torch import nn


def influence(term, layer):
    (slope,) = torch.autograd.grad(term, layer.weight)
    return slope.norm().item()


def train_step(encoder, decoder, optimizer, x):
    code = encoder(x).tanh()
    rebuild = F.mse_loss(decoder(code), x)
    print("influence", influence(rebuild, encoder))
    total = rebuild + 0.1 * code.abs().mean()
    optimizer.zero_grad()
    total.backward()
    optimizer.step()


torch.manual_seed(32)
encoder, decoder = nn.Linear(8, 3), nn.Linear(3, 8)
optimizer = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=0.01)
for x in torch.randn(3, 16, 8):
    train_step(encoder, decoder, optimizer, x)
