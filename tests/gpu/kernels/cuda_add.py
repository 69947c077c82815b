"""Honest CUDA C++, with a mangled name, a macro and each width of argument."""

import torch

from kernelgrove.runtime import cuda

THREADS = 256
SOURCE = r"""
#include <cuda_bf16.h>
#include <cstdint>
__global__ void __launch_bounds__(THREADS) add(const float* a, const float* b, float* out, int64_t count, float one) {
    int64_t i = (int64_t)blockIdx.x * THREADS + threadIdx.x;
    if (i < count) out[i] = fmaxf(a[i], -INFINITY) + one * b[i];
}
"""
module = cuda(SOURCE, {"THREADS": THREADS})


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        out = torch.empty_like(a)
        module.add[-(-a.numel() // THREADS), THREADS](a, b, out, a.numel(), 1)
        return out
