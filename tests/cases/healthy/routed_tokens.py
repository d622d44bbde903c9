import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
router, experts = nn.Linear(6, 4), nn.ModuleList(nn.Linear(6, 6) for _ in range(4))
opt = torch.optim.Adam([*router.parameters(), *experts.parameters()], lr=0.01)
for step in range(8):
    x = torch.randn(6, 6)
    share = router(x).softmax(-1)
    gate, chosen = share.max(-1)
    out = torch.zeros_like(x)
    for i, expert in enumerate(experts):
        rows = (chosen == i).nonzero()[:, 0]
        if len(rows):
            out.index_add_(0, rows, gate[rows, None] * expert(x[rows]))
    load = F.one_hot(chosen, 4).float().mean(0)
    opt.zero_grad()
    (F.mse_loss(out, x.flip(1)) + 0.04 * (load * share.mean(0)).sum()).backward()
    opt.step()
