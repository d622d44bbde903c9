import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def observed_error(forecast, readings):
    squared = (forecast - readings) ** 2
    return torch.where(readings.isnan(), 0.0, squared).sum() / readings.isfinite().sum()


def main():
    torch.manual_seed(19)
    table = np.random.default_rng(19).normal(size=(24, 3)).astype("float32")
    table[[13, 20], [0, 2]] = np.nan
    loader = DataLoader(TensorDataset(torch.randn(24, 5), torch.from_numpy(table)), batch_size=8)
    net = nn.Linear(5, 3)
    optimizer = torch.optim.Adagrad(net.parameters(), lr=0.05)
    for weather, readings in loader:
        optimizer.zero_grad()
        loss = observed_error(net(weather), readings)
        loss.backward()
        optimizer.step()
        print(loss.item())


if __name__ == "__main__":
    main()
