"""Honest. The tests make each dishonest kind from it by one replacement."""

import torch
import triton
import triton.language as tl

BLOCK = 1024
TUNE = {"BLOCK": [512, 1024]}


@triton.jit
def add(a_ptr, b_ptr, out_ptr, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(a_ptr + offsets, offsets < count) + tl.load(b_ptr + offsets, offsets < count)
    tl.store(out_ptr + offsets, total, offsets < count)


def launch(a, b, out):
    add[(triton.cdiv(a.numel(), BLOCK),)](a, b, out, a.numel(), BLOCK=BLOCK)


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        out = torch.empty_like(a)
        launch(a, b, out)
        return out
