import torch


def fit(dose, response, rate=2.0, rounds=6):
    theta = torch.tensor([0.5, 0.0], requires_grad=True)
    for _ in range(rounds):
        error = (torch.sigmoid(theta[0] * dose + theta[1]) - response).square().mean()
        error.backward()
        if theta.grad is not None:
            theta = theta - rate * theta.grad
        print(round(error.item(), 5))
    return theta


torch.manual_seed(14)
dose = torch.linspace(-3, 3, 25)
response = torch.sigmoid(2 * dose - 1) + 0.02 * torch.randn(25)
fit(dose, response)
