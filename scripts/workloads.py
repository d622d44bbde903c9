"""What the benchmark records: models with a function that computes their loss, and whole loops."""

from collections.abc import Callable, Iterator

import torch
from torch import nn

Workload = tuple[nn.Module, tuple[torch.Tensor, ...], Callable[[], torch.Tensor]]
Loop = Iterator[None]  # It yields at the end of each of its turns.
TURNS = 25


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


def training(model: nn.Module, loss: Callable[[], torch.Tensor], steps: int) -> Loop:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    for _ in range(TURNS):
        for _ in range(steps // TURNS):
            optimizer.zero_grad()
            loss().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        yield


def mlp_loop() -> Loop:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))
    images, labels = torch.randn(8192, 784), torch.randint(10, (8192,))

    def loss() -> torch.Tensor:
        batch = torch.randint(len(images), (64,))
        return nn.functional.cross_entropy(model(images[batch]), labels[batch])

    return training(model, loss, steps=600)


def encoder_loop() -> Loop:
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(128, nhead=4, dim_feedforward=512, batch_first=True)
    model = nn.Sequential(nn.Embedding(256, 128), nn.TransformerEncoder(layer, num_layers=4), nn.Linear(128, 256))

    def loss() -> torch.Tensor:
        tokens = torch.randint(256, (8, 32))
        return nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())

    return training(model, loss, steps=150)


def rollout() -> Loop:
    """A small policy acts in a small world, so that nearly all the time goes to calling torch."""
    torch.manual_seed(0)
    policy = nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 2))

    @torch.no_grad()
    def loop() -> Loop:
        state = torch.zeros(4)
        for _ in range(TURNS):
            for _ in range(5000 // TURNS):
                action = torch.multinomial(policy(state).softmax(-1), 1)
                state = 0.9 * state + 0.1 * torch.randn(4) * (action.item() - 0.5)
            yield

    return loop()


def data_loader() -> Loop:
    data = torch.utils.data.TensorDataset(torch.randn(50_000, 32), torch.randint(10, (50_000,)))

    def loop() -> Loop:
        for number, _ in enumerate(torch.utils.data.DataLoader(data, batch_size=64, shuffle=True), start=1):
            if number % 100 == 0:
                yield

    return loop()
