import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class PatchEncoder(nn.Module):
    def __init__(self, patches=6, width=8):
        super().__init__()
        self.embed = nn.Linear(4, width)
        self.position = nn.Parameter(0.1 * torch.randn(patches, width))
        self.mix = nn.Linear(width, width)
        self.head = nn.Linear(width, 2)

    def forward(self, patches):
        tokens = self.embed(patches)
        tokens.add(self.position)
        return self.head(F.gelu(self.mix(tokens)).mean(1))


torch.manual_seed(15)
loader = DataLoader(TensorDataset(torch.randn(24, 6, 4), torch.randint(2, (24,))), batch_size=8, shuffle=True)
encoder = PatchEncoder()
optimizer = torch.optim.AdamW(encoder.parameters(), lr=5e-3)
for patches, labels in loader:
    F.cross_entropy(encoder(patches), labels).backward()
    optimizer.step()
    optimizer.zero_grad()
