import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
encoder, decoder = nn.GRU(4, 8, batch_first=True), nn.Linear(8, 5)
encoder_opt = torch.optim.SGD(encoder.parameters(), lr=0.1)
decoder_opt = torch.optim.SGD(decoder.parameters(), lr=0.1)
for step in range(5):
    x, y = torch.randn(12, 6, 4), torch.randint(0, 5, (12,))
    encoder_opt.zero_grad()
    encoder_opt.zero_grad(set_to_none=True)
    loss = F.cross_entropy(decoder(encoder(x)[1][0]), y)
    loss.backward()
    encoder_opt.step()
    decoder_opt.step()
print(loss.item())
