import torch
from torch import nn


def attribute(table, classifier, words, category):
    vectors = table(words)
    vectors.retain_grad()
    classifier(vectors.mean(0))[category].backward()
    return (vectors.grad * vectors.detach()).sum(1)


torch.manual_seed(52)
table = nn.Embedding(20, 6)
classifier = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 2))
print(attribute(table, classifier, torch.tensor([3, 7, 1, 12]), 1).tolist())
