import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 4))
opt = torch.optim.SGD(encoder.parameters(), lr=0.05)
for step in range(3):
    queries = torch.randn(12, 6)
    chunks = torch.cat([queries, queries + 0.3 * torch.randn(12, 6)]).chunk(4)
    with torch.no_grad():
        vectors = torch.cat([encoder(chunk) for chunk in chunks])
    vectors.requires_grad_()
    left, right = F.normalize(vectors).chunk(2)
    F.cross_entropy(left @ right.T / 0.2, torch.arange(12)).backward()
    opt.zero_grad()
    for chunk, cached in zip(chunks, vectors.grad.chunk(4)):
        (encoder(chunk) * cached).sum().backward()
    opt.step()
