import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(3, 6, 3), nn.ReLU(), nn.Conv2d(6, 6, 3)).eval().requires_grad_(False)
photo, painting = torch.rand(1, 3, 10, 10), torch.rand(1, 3, 10, 10) ** 3


def gram(h):
    h = h.flatten(2)[0]
    return h @ h.T / h.numel()


content, style = net(photo).detach(), gram(net(painting)).detach()
image = photo.clone().requires_grad_()
opt = torch.optim.Adam([image], lr=0.02)
for step in range(5):
    h = net(image)
    opt.zero_grad()
    (F.mse_loss(h, content) + 1e5 * F.mse_loss(gram(h), style)).backward()
    opt.step()
    with torch.no_grad():
        image.clamp_(0, 1)
