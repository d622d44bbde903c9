import torch


def descend(tensors, rate):
    with torch.no_grad():
        for tensor in tensors:
            tensor -= rate * tensor.grad


torch.manual_seed(27)
ratings = torch.rand(10, 2) @ torch.rand(2, 8)
people = torch.randn(10, 2, requires_grad=True)
films = torch.randn(8, 2, requires_grad=True)
for sweep in range(6):
    error = (people @ films.T - ratings).pow(2).mean()
    error.backward()
    print(films.grad.norm().item())
    descend([people, films], 0.3)
    people.grad.zero_()
