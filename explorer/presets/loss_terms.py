"""A loss of two terms, of which one drowns the other."""

from explorer.presets.preset import SEED, Preset, Settings, choice, steps


def _program(settings: Settings) -> str:
    return f"""\
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed({settings["seed"]})
body = nn.Linear(4, 8)
price_head, class_head = nn.Linear(8, 1), nn.Linear(8, 2)
parameters = [*body.parameters(), *price_head.parameters(), *class_head.parameters()]
optimizer = torch.optim.Adam(parameters, lr=0.05)
x = torch.randn(64, 4)
prices, labels = 30 * x[:, :1], (x[:, 1] > 0).long()

for step in range({settings["steps"]}):
    features = body(x).tanh()
    price = F.mse_loss(price_head(features), prices)
    category = F.cross_entropy(class_head(features), labels)
    loss = {settings["weight"]} * price + category
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


TWO_TERMS = Preset(
    "two-terms",
    "One term drowns another",
    (
        choice("weight", "Weight of price", {weight: weight for weight in ("1", "0.1", "0.01", "0.001")}),
        steps(16),
        SEED,
    ),
    _program,
    lambda _: (
        "Both heads learn from one body, but prices are large numbers, and so are their gradients. "
        "Click a term to see its gradient alone, then lower the weight until the body hears both."
    ),
    measures_terms=True,
)
