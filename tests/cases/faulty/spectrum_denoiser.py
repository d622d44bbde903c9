import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def spectrum(wave):
    samples = wave.detach().cpu().numpy()
    return torch.from_numpy(np.abs(np.fft.rfft(samples, norm="ortho"))).float()


def main():
    torch.manual_seed(11)
    clean = torch.sin(torch.rand(12, 1) * torch.arange(32.0))
    noisy = clean + 0.3 * torch.randn_like(clean)
    net = nn.Sequential(nn.Conv1d(1, 4, 5, padding=2), nn.Tanh(), nn.Conv1d(4, 1, 5, padding=2))
    optimizer = torch.optim.RMSprop(net.parameters(), lr=3e-3)
    for _ in range(4):
        restored = net(noisy[:, None])[:, 0]
        spectral = F.l1_loss(spectrum(restored), spectrum(clean))
        objective = F.mse_loss(restored, clean) + 2 * spectral
        optimizer.zero_grad()
        objective.backward()
        optimizer.step()
    print(objective.item())


if __name__ == "__main__":
    main()
