"""Small networks for the jobs."""

import torch
import torch.nn.functional as F
from torch import nn


def mlp(width, depth, out=None):
    layers = [each for _ in range(depth) for each in (nn.Linear(width, width), nn.GELU())]
    return nn.Sequential(*layers, nn.Linear(width, out or width)).cuda()


def convnet(channels, depth):
    layers = [nn.Conv2d(3, channels, 3, padding=1)]
    for _ in range(depth):
        layers += [
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.GroupNorm(8, channels),
            nn.SiLU(),
        ]
    return nn.Sequential(*layers, nn.Conv2d(channels, 3, 1)).cuda()


class Block(nn.Module):
    def __init__(self, width, fused):
        super().__init__()
        self.fused = fused
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x, past=None):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        if past is not None:
            k = past["k"] = torch.cat([past["k"], k], 2) if "k" in past else k.contiguous()
            v = past["v"] = torch.cat([past["v"], v], 2) if "v" in past else v.contiguous()
        if self.fused:
            mixed = F.scaled_dot_product_attention(q, k, v)
        else:
            mixed = (q @ k.mT).softmax(-1) @ v
        x = x + mixed.transpose(1, 2).flatten(2)
        return x + self.down(F.gelu(self.up(self.norm(x))))


class Transformer(nn.Module):
    def __init__(self, width, depth, words=1000, fused=True):
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.blocks = nn.ModuleList(Block(width, fused) for _ in range(depth))
        self.head = nn.Linear(width, words)

    def forward(self, ids, pasts=None):
        x = self.embed(ids)
        for number, block in enumerate(self.blocks):
            x = block(x, pasts[number] if pasts else None)
        return self.head(x)


def tokens(batch, length):
    return torch.zeros(batch, length, dtype=torch.long, device="cuda")
