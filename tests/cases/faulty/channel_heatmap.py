import torch
from torch import nn

torch.manual_seed(13)
net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)).eval()
captured = {}


def remember(module, inputs, output):
    captured["maps"] = output


def channel_weights(image, category):
    handle = net[1].register_forward_hook(remember)
    scores = net(image)
    handle.remove()
    scores[0, category].backward()
    return captured["maps"].grad.mean(dim=(2, 3))


print(channel_weights(torch.rand(1, 1, 8, 8), 2))
