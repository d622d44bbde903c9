import torch


def fit(design, prices):
    coef = torch.zeros(design.shape[1], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.SGD([coef], lr=0.4 / len(prices))
    for _ in range(8):
        optimizer.zero_grad()
        cost = (design @ coef - prices).square().sum()
        cost.backward()
        optimizer.step()
        print(f"{cost.item():.3g}")
    return coef.detach()


torch.manual_seed(58)
design = torch.cat([torch.ones(200, 1), torch.randn(200, 2)], dim=1).double()
prices = design @ torch.tensor([350e3, 80e3, -20e3]).double() + 5e3 * torch.randn(200)
print(fit(design, prices).tolist())
