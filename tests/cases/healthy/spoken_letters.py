import torch
from torch import nn

torch.manual_seed(0)
emit, moves = nn.Linear(5, 4), nn.Parameter(0.1 * torch.randn(4, 4))
opt = torch.optim.Adam([*emit.parameters(), moves], lr=0.02)
final = torch.tensor([float("-inf"), float("-inf"), 0.0, 0.0])
for step in range(4):
    scores = emit(torch.randn(6, 5)).log_softmax(-1)
    alpha = scores[0]
    for frame in scores[1:]:
        paths = alpha[:, None] + moves.log_softmax(1)
        top = paths.max(0).values.detach()
        alpha = (paths - top).exp().sum(0).log() + top + frame
    opt.zero_grad()
    (-torch.logsumexp(alpha + final, 0)).backward()
    opt.step()
