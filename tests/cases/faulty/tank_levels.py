import torch
import torch.nn.functional as F


def simulate(leak, inflow):
    levels = torch.ones(len(inflow) + 1, 3)
    for t, added in enumerate(inflow):
        levels[t + 1] = levels[t] * (1 - leak) + added
    return levels


def main():
    torch.manual_seed(33)
    inflow = torch.rand(6, 3)
    measured = simulate(torch.tensor([0.1, 0.2, 0.3]), inflow)
    leak = torch.full((3,), 0.5, requires_grad=True)
    optimizer = torch.optim.LBFGS([leak], lr=0.3, max_iter=4)

    def closure():
        optimizer.zero_grad()
        misfit = F.mse_loss(simulate(leak, inflow), measured)
        misfit.backward()
        return misfit

    optimizer.step(closure)
    print(leak.tolist())


main()
