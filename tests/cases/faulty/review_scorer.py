import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(30, 8)
        self.rnn = nn.GRU(8, 8, batch_first=True)
        self.out = nn.Linear(8, 2)

    def forward(self, tokens):
        vectors = self.embed(tokens)
        states, last = self.rnn(vectors)
        return self.out(vectors.mean(1))


model = Scorer()
opt = torch.optim.Adam(model.parameters(), lr=0.01)
for step in range(4):
    tokens = torch.randint(0, 30, (12, 6))
    opt.zero_grad()
    F.cross_entropy(model(tokens), tokens[:, -1] % 2).backward()
    opt.step()
