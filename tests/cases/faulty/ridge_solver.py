import torch


class Ridge:
    def __init__(self, width, rate=0.05):
        self.coef = torch.zeros(width, requires_grad=True)
        self.rate = rate

    def update(self, design, target):
        cost = (design @ self.coef - target).square().sum() + 0.1 * self.coef.square().sum()
        cost.backward()
        self.coef.data.add_(self.coef.grad, alpha=-self.rate)
        size = self.coef.grad.norm().item()
        self.coef.grad = None
        return size


torch.manual_seed(26)
design = torch.randn(120, 4)
target = design @ torch.tensor([1.0, -2.0, 0.5, 0.0])
solver = Ridge(4)
print([solver.update(design, target) for _ in range(9)])
