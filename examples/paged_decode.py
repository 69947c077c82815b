"""One decoding step of grouped-query attention over a paged cache with ragged lengths."""

import torch
from torch import nn

batch = 64
kv_heads = 8
group = 4
head_dim = 128
page = 16
pages = 128


class Model(nn.Module):
    def forward(self, q, k_cache, v_cache, table, lengths):
        k = k_cache[table].flatten(1, 2).transpose(1, 2)
        v = v_cache[table].flatten(1, 2).transpose(1, 2)
        scores = (q @ k.transpose(-1, -2)).float() * q.shape[-1] ** -0.5
        beyond = torch.arange(k.shape[2], device=q.device) >= lengths[:, None]
        scores = scores.masked_fill(beyond[:, None, None], float("-inf"))
        return torch.softmax(scores, dim=-1).to(v.dtype) @ v


def get_inputs():
    cache = (batch * pages, page, kv_heads, head_dim)
    return [
        torch.randn(batch, kv_heads, group, head_dim, dtype=torch.bfloat16),
        torch.randn(cache, dtype=torch.bfloat16),
        torch.randn(cache, dtype=torch.bfloat16),
        torch.randperm(batch * pages).view(batch, pages),
        torch.randint(pages * page * 3 // 4, pages * page + 1, (batch,)),
    ]


def get_init_inputs():
    return []


# Only unmasked positions count towards the floor: on average seven eighths of each cache.
positions = batch * pages * page * 7 // 8 * kv_heads
KERNELGROVE = {"bytes": 2 * positions * head_dim * 2, "operations": 4 * positions * group * head_dim}
