import copy

import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
server = nn.Sequential(nn.Linear(5, 8), nn.ReLU(), nn.Linear(8, 2))
shards = [(torch.randn(12, 5), torch.randint(0, 2, (12,))) for _ in range(3)]
for turn in range(2):
    states = []
    for x, y in shards:
        local = copy.deepcopy(server)
        opt = torch.optim.SGD(local.parameters(), lr=0.1)
        for step in range(2):
            drift = sum((p - q.detach()).pow(2).sum() for p, q in zip(local.parameters(), server.parameters()))
            opt.zero_grad()
            (F.cross_entropy(local(x), y) + 0.05 * drift).backward()
            opt.step()
        states.append(local.state_dict())
    server.load_state_dict({k: torch.stack([s[k] for s in states]).mean(0) for k in states[0]})
