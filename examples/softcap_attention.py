"""Causal sliding-window attention with soft-capped scores."""

import torch
from torch import nn

batch = 2
heads = 16
length = 4096
head_dim = 128
window = 1024


class Model(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k, v):
        scores = (q @ k.transpose(-1, -2)).float() * q.shape[-1] ** -0.5
        scores = 30 * torch.tanh(scores / 30)
        position = torch.arange(q.shape[-2], device=q.device)
        distance = position[:, None] - position[None, :]
        scores = scores.masked_fill((distance < 0) | (distance >= self.window), float("-inf"))
        return torch.softmax(scores, dim=-1).to(v.dtype) @ v


def get_inputs():
    return [torch.randn(batch, heads, length, head_dim, dtype=torch.bfloat16) for _ in range(3)]


def get_init_inputs():
    return [window]


# Only unmasked positions count towards the floor.
reach = min(window, length)
KERNELGROVE = {"operations": 4 * batch * heads * head_dim * (reach * (reach + 1) // 2 + (length - reach) * reach)}
