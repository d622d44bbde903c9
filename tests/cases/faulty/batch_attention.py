import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
embed, score, out = nn.Embedding(20, 8), nn.Linear(8, 1, bias=False), nn.Linear(8, 2)
opt = torch.optim.Adam(nn.ModuleList([embed, score, out]).parameters(), lr=0.01)
for lengths in ([5, 3, 2, 4], [4, 4, 1, 5], [3, 0, 5, 2]):
    tokens, labels = torch.randint(0, 20, (4, 5)), torch.randint(0, 2, (4,))
    padding = torch.arange(5) >= torch.tensor(lengths)[:, None]
    h = embed(tokens)
    scores = score(h).squeeze(-1).masked_fill(padding, float("-inf"))
    weights = scores.softmax(-1)
    loss = F.cross_entropy(out((weights[..., None] * h).sum(1)), labels)
    opt.zero_grad()
    loss.backward()
    opt.step()
    print(loss.item())
