import torch
from torch import nn

torch.manual_seed(0)
body = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU())
model = nn.Sequential(body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)).eval()
kept = {}


def keep(module, inputs, output):
    output.retain_grad()
    kept["map"] = output


body.register_forward_hook(keep)
scores = model(torch.randn(1, 1, 8, 8))
for label in range(3):
    model.zero_grad()
    kept["map"].grad = None
    scores[0, label].backward(retain_graph=True)
    heat = (kept["map"].grad.mean((2, 3), keepdim=True) * kept["map"].detach()).sum(1).relu()
    print(label, heat.max().item())
