import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Linear(12, 3))
opt = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.9)
for step in range(8):
    x, extra = torch.randn(12, 6), torch.randn(24, 6)
    logits, weak, strong = model(torch.cat([x, extra, F.dropout(extra, 0.3)])).split([12, 24, 24])
    confidence, guess = weak.detach().softmax(1).max(1)
    unlabelled = (F.cross_entropy(strong, guess, reduction="none") * (confidence > 0.7).float()).mean()
    opt.zero_grad()
    (F.cross_entropy(logits, x[:, :3].argmax(1)) + unlabelled).backward()
    opt.step()
