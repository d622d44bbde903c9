import torch


class CountModel:
    def __init__(self, width):
        self.weight = torch.zeros(width, 1, requires_grad=True)

    def nll(self, x, counts):
        rate = torch.exp(x @ self.weight)
        return -torch.distributions.Poisson(rate).log_prob(counts).mean()

    def fit(self, x, counts):
        for _ in range(8):
            (slope,) = torch.autograd.grad(self.nll(x, counts), self.weight)
            with torch.no_grad():
                self.weight -= 0.3 * slope


torch.manual_seed(40)
x = torch.randn(50, 3)
counts = torch.poisson(torch.exp(x @ torch.tensor([0.7, -0.5, 0.0])))
model = CountModel(3)
model.fit(x, counts)
print(model.weight.flatten().tolist())
