import torch
import torch.nn.functional as F
from torch import nn


def sensitivity(encoder, row):
    jacobian = torch.autograd.functional.jacobian(encoder, row)
    return jacobian.square().sum()


def main():
    torch.manual_seed(38)
    encoder, decoder = nn.Sequential(nn.Linear(5, 3), nn.Tanh()), nn.Linear(3, 5)
    optimizer = torch.optim.SGD([*encoder.parameters(), *decoder.parameters()], lr=0.05)
    for batch in torch.randn(3, 4, 5):
        contraction = torch.stack([sensitivity(encoder, row) for row in batch]).mean()
        loss = F.mse_loss(decoder(encoder(batch)), batch) + 0.5 * contraction
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


if __name__ == "__main__":
    main()
