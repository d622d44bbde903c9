import torch
import torch.nn.functional as F
from torch import nn


def ranking_loss(scores, relevance):
    margins = scores - scores.squeeze(1)
    better = (relevance[:, None] > relevance).float()
    return (F.softplus(-margins) * better).sum() / better.sum()


torch.manual_seed(65)
documents = torch.randn(14, 5)
relevance = documents[:, 0] + 0.5 * documents[:, 1]
ranker = nn.Linear(5, 1, bias=False)
optimizer = torch.optim.SGD(ranker.parameters(), lr=0.3)
for _ in range(5):
    optimizer.zero_grad()
    loss = ranking_loss(ranker(documents), relevance)
    loss.backward()
    optimizer.step()
    print(loss.item())
