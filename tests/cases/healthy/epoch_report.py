import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 12), nn.ReLU(), nn.Dropout(0.2), nn.Linear(12, 3))
opt = torch.optim.Adam(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(opt)
x, y = torch.randn(48, 6), torch.randint(0, 3, (48,))
for epoch in range(3):
    model.train()
    total, right, history = 0.0, 0, []
    for xb, yb in zip(x[:32].chunk(2), y[:32].chunk(2)):
        logits = model(xb)
        loss = F.cross_entropy(logits, yb)
        total += loss.item() * len(xb)
        right += (logits.data.argmax(1) == yb).sum()
        history.append(loss.detach())
        opt.zero_grad()
        loss.backward()
        opt.step()
    model.eval()
    with torch.inference_mode():
        held = F.cross_entropy(model(x[32:]), y[32:])
    schedule.step(held)
    print(total / 32, right / 32, torch.stack(history).std(), held)
