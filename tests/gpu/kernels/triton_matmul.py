"""A float32 product of 512 by 512 matrices."""

import torch
import triton
import triton.language as tl

PRECISION = "ieee"


@triton.jit
def matmul(a_ptr, b_ptr, out_ptr, SIDE: tl.constexpr, PRECISION: tl.constexpr):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, SIDE, 32):
        inner = start + tl.arange(0, 32)
        a = tl.load(a_ptr + rows * SIDE + inner[None, :])
        b = tl.load(b_ptr + inner[:, None] * SIDE + columns)
        total = tl.dot(a, b, total, input_precision=PRECISION)
    tl.store(out_ptr + rows * SIDE + columns, total)


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        out = torch.empty_like(a)
        matmul[8, 8](a, b, out, SIDE=512, PRECISION=PRECISION)
        return out
