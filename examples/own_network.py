"""α-XNOR attention inside your own PyTorch network. The data are synthetic."""

import torch
from torch import nn

import spikewise as sw

STEPS, TOKENS, FEATURES, WIDTH = 4, 12, 8, 32


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Sequential(nn.Linear(FEATURES, 3 * WIDTH), nn.LayerNorm(3 * WIDTH), sw.nn.Fire())
        self.attention = sw.nn.XnorAttention(WIDTH, heads=4, alpha=0.3)
        self.head = nn.Linear(WIDTH, 2)

    def forward(self, tokens):
        """[B, tokens, features] -> [B, classes]. Spiking layers take time first, and need no reset."""
        spikes = self.attention(self.qkv(tokens.expand(STEPS, *tokens.shape)))  # [T, B, tokens, width]
        return self.head(spikes.mean((0, 2)))


def draw(count):
    """Sets of random tokens. In class 1, a third of them share a direction."""
    tokens, labels = torch.randn(count, TOKENS, FEATURES), torch.randint(2, (count,))
    tokens[:, : TOKENS // 3] += 1.5 * labels.view(-1, 1, 1)
    return tokens, labels


torch.manual_seed(0)
network = Network()
optimizer = torch.optim.AdamW(network.parameters(), lr=1e-2)
for _ in range(100):
    tokens, labels = draw(32)
    loss = nn.functional.cross_entropy(network(tokens), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

tokens, labels = draw(200)
accuracy = (network.eval()(tokens).argmax(1) == labels).float().mean()
print(f"Accuracy on new synthetic data: {accuracy:.0%}")
