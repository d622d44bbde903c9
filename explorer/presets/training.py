"""Presets with a real training loop."""

from explorer.presets.preset import SEED, Control, Preset, Settings, choice, steps

_CAUSES = {
    "scale": "Forget to divide by N",
    "uneven": "Uneven micro-batches",
    "short": "Short last window",
    "batchnorm": "BatchNorm in training mode",
    "clip": "Clipping inside the window",
}
_CLIP = "nn.utils.clip_grad_norm_(model.parameters(), 0.1)"


def _full_batch(settings: Settings) -> str:
    sizes = [14, 10, 5, 3] if settings["uneven"] != "off" else [8] * 4
    sizes += sizes[:2] if settings["short"] != "off" else []
    norm = {"off": "", "on": "nn.BatchNorm1d(8), ", "fixed": "nn.LayerNorm(8), "}[settings["batchnorm"]]
    share = " / len(window)" if settings["short"] == "fixed" else " / 4"
    if settings["uneven"] == "fixed":
        share = " * len(x) / sum(len(rows) for rows, _ in window)"
        share += " * len(window) / 4" if settings["short"] == "on" else ""
    backward = "loss.backward()" if settings["scale"] == "on" else f"(loss{share}).backward()"
    clip = {"off": "", "on": f"\n        {_CLIP}", "fixed": f"\n    {_CLIP}"}[settings["clip"]]
    return f"""\
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed({settings["seed"]})
model = nn.Sequential(nn.Linear(6, 8), {norm}nn.Tanh(), nn.Linear(8, 3))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
batches = [(torch.randn(n, 6), torch.randint(3, (n,))) for n in {sizes}]

for start in range(0, len(batches), 4):
    window = batches[start : start + 4]
    optimizer.zero_grad()
    for x, y in window:
        loss = F.cross_entropy(model(x), y)
        {backward}{clip}
    optimizer.step()
"""


def _transformer(settings: Settings) -> str:
    return f"""\
import torch
import torch.nn.functional as F
from torch import nn


class Attention(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, dim=-1)
        scores = q @ k.transpose(1, 2) / q.shape[-1] ** 0.5
        hidden = torch.ones_like(scores[0]).bool().triu({0 if settings["mask"] == "off-by-one" else 1})
        scores = scores.masked_fill(hidden, -torch.inf)
        weights = scores.softmax(-1)
        return self.out(weights @ v)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm1, self.attention, self.norm2 = nn.LayerNorm(width), Attention(width), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, x):
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Module):
    def __init__(self, words, width, depth):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, words)

    def forward(self, tokens):
        return self.head(self.norm(self.blocks(self.embed(tokens))))


torch.manual_seed({settings["seed"]})
model = Transformer(words=20, width=8, depth={settings["blocks"]})
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

for step in range({settings["steps"]}):
    tokens = torch.randint(20, (2, 7))
    logits = model(tokens[:, :-1])
    loss = F.cross_entropy(logits.transpose(1, 2), tokens[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


FULL_BATCH = Preset(
    "full-batch",
    "Accumulation vs full batch",
    (*(choice(key, label, {"off": "Off", "on": "On", "fixed": "Fixed"}) for key, label in _CAUSES.items()), SEED),
    _full_batch,
    lambda _: (
        "Micro-batches add up to the full batch's gradient only if every example ends up with the same weight, "
        "and nothing else looks at one micro-batch alone. Turn on a cause to see how far off it gets, then fix it."
    ),
    combine_variants=False,
)
TRANSFORMER = Preset(
    "transformer",
    "Transformer",
    (
        choice("mask", "Causal mask", {"right": "Right", "off-by-one": "Off by one"}),
        Control("blocks", "Blocks", range(1, 7), 4),
        steps(3, most=6),
        SEED,
    ),
    _transformer,
    lambda _: (
        "A large graph is folded by module, and repeats become one box: open any box marked + in place, or "
        "search inside them. Put the mask off by one to chase a NaN."
    ),
)
