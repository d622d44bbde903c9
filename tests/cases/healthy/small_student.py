import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
x, y = torch.randn(32, 6), torch.randint(0, 4, (32,))
teacher, student = nn.Sequential(nn.Linear(6, 24), nn.ReLU(), nn.Linear(24, 4)), nn.Linear(6, 4)
opt = torch.optim.Adam(teacher.parameters(), lr=0.05)
for step in range(3):
    opt.zero_grad()
    F.cross_entropy(teacher(x), y).backward()
    opt.step()
teacher.eval()
opt = torch.optim.Adam(student.parameters(), lr=0.05)
for step in range(4):
    with torch.no_grad():
        soft = (teacher(x) / 3).softmax(1)
    logits = student(x)
    loss = 9 * F.kl_div((logits / 3).log_softmax(1), soft, reduction="batchmean") + F.cross_entropy(logits, y)
    opt.zero_grad()
    loss.backward()
    opt.step()
