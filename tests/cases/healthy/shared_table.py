import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
embed, mix, out = nn.Embedding(20, 8), nn.GRU(8, 8, batch_first=True), nn.Linear(8, 20)
out.weight = embed.weight
model = nn.ModuleList([embed, mix, out])
opt = torch.optim.AdamW(model.parameters(), lr=0.01)
for step in range(4):
    tokens = torch.randint(0, 20, (6, 8))
    logits = out(mix(embed(tokens[:, :-1]))[0])
    opt.zero_grad()
    F.cross_entropy(logits.transpose(1, 2), tokens[:, 1:]).backward()
    opt.step()
