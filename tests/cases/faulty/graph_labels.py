import torch
import torch.nn.functional as F
from torch import nn


def propagate(features, adjacency, weights):
    for weight in weights:
        features = torch.relu(adjacency @ features @ weight)
    return features


def main():
    torch.manual_seed(25)
    edges = (torch.rand(30, 30) < 0.3).float()
    adjacency = (edges + edges.T + torch.eye(30)).clamp(max=1)
    weights = [nn.Parameter(torch.randn(8, 8) * 0.5) for _ in range(8)]
    encode, classify = nn.Linear(5, 8), nn.Linear(8, 3)
    optimizer = torch.optim.Adam([*encode.parameters(), *weights, *classify.parameters()], lr=1e-3)
    nodes, labels = torch.randn(30, 5), torch.randint(3, (30,))
    for _ in range(3):
        optimizer.zero_grad()
        loss = F.cross_entropy(classify(propagate(encode(nodes), adjacency, weights)), labels)
        loss.backward()
        optimizer.step()


main()
