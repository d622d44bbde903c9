"""The models that the benchmark records. Each function builds one and returns a function that computes its loss."""

from collections.abc import Callable

import torch
from torch import nn

Workload = tuple[nn.Module, tuple[torch.Tensor, ...], Callable[[], torch.Tensor]]


def gpt2() -> Workload:
    import transformers

    torch.manual_seed(0)
    model, tokens = transformers.GPT2LMHeadModel(transformers.GPT2Config()), torch.randint(50257, (2, 64))
    return model, (tokens,), lambda: model(tokens, labels=tokens).loss


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.RNNCell(16, 32)

    def forward(self, sequence: torch.Tensor) -> torch.Tensor:
        state = torch.zeros(8, 32)
        for item in sequence:
            state = self.cell(item, state)
        return state


def rnn(steps: int = 1000) -> Workload:
    torch.manual_seed(0)
    model, sequence = Recurrent(), torch.randn(steps, 8, 16)
    return model, (sequence,), lambda: model(sequence).sum()


def train_mlp(steps: int) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(steps):
        x = torch.randn(16, 16)
        loss = nn.functional.mse_loss(model(x), x[:, :1].sin())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
