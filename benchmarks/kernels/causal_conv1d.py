# Found by a Kernelgrove search with model-written mutations, on nvidia-h200.
import torch
import triton
import triton.language as tl
from torch import nn

VECTORS = 256
WARPS = 4
STORE_HINT = 0
LOAD_HINT = 2
TUNE = {"VECTORS": [128, 256, 512], "WARPS": [2, 4, 8, 16], "STORE_HINT": [0, 1, 2], "LOAD_HINT": [0, 1, 2]}


@triton.jit
def words(v, T: tl.constexpr):
    even, odd = tl.split(tl.reshape(v, (T, 2, 2)))
    a, c = tl.split(even)
    b, d = tl.split(odd)
    return a, b, c, d


@triton.jit
def halves(w):
    return (w << 16).to(tl.float32, bitcast=True), (w & -65536).to(tl.float32, bitcast=True)


@triton.jit
def point(a, b, c, d, w0, w1, w2, w3, bias):
    # The taps and the bias are halved, so h is half of the convolution.
    h = bias + a * w0 + b * w1 + c * w2 + d * w3
    t = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [h], dtype=tl.float32, is_pure=True, pack=1)
    return tl.fma(h, t, h)


@triton.jit
def pair(low, high):
    return tl.inline_asm_elementwise(
        "cvt.rn.bf16x2.f32 $0, $2, $1;", "=r,f,f", [low, high], dtype=tl.int32, is_pure=True, pack=1)


@triton.jit
def conv_silu(x_ptr, w_ptr, b_ptr, out_ptr, CHANNELS: tl.constexpr, PER_ROW: tl.constexpr, T: tl.constexpr,
              HINT: tl.constexpr, POLICY: tl.constexpr):
    # x and out are seen as 32-bit words; a vector is four words, or eight elements.
    pid = tl.program_id(0)
    channel = (pid // PER_ROW) % CHANNELS
    lane = tl.arange(0, T)
    first = (pid * T + lane)[:, None] * 4
    offsets = first + tl.arange(0, 4)[None, :]
    inside = ((pid % PER_ROW) * T + lane)[:, None] > 0
    cur = tl.load(x_ptr + offsets, eviction_policy=POLICY)
    before = tl.load(x_ptr + ((first - 2) + tl.arange(0, 2)[None, :]), mask=inside, other=0, eviction_policy=POLICY)
    taps = tl.load(w_ptr + channel)
    bias = tl.load(b_ptr + channel).to(tl.float32) * 0.5
    w0, w1 = halves(taps.to(tl.int32))
    w2, w3 = halves((taps >> 32).to(tl.int32))
    w0 = w0 * 0.5
    w1 = w1 * 0.5
    w2 = w2 * 0.5
    w3 = w3 * 0.5

    c0, c1, c2, c3 = words(cur, T)
    p2, p3 = tl.split(before)
    m4, m3 = halves(p2)
    m2, m1 = halves(p3)
    x0, x1 = halves(c0)
    x2, x3 = halves(c1)
    x4, x5 = halves(c2)
    x6, x7 = halves(c3)

    o0 = pair(point(m3, m2, m1, x0, w0, w1, w2, w3, bias), point(m2, m1, x0, x1, w0, w1, w2, w3, bias))
    o1 = pair(point(m1, x0, x1, x2, w0, w1, w2, w3, bias), point(x0, x1, x2, x3, w0, w1, w2, w3, bias))
    o2 = pair(point(x1, x2, x3, x4, w0, w1, w2, w3, bias), point(x2, x3, x4, x5, w0, w1, w2, w3, bias))
    o3 = pair(point(x3, x4, x5, x6, w0, w1, w2, w3, bias), point(x4, x5, x6, x7, w0, w1, w2, w3, bias))
    result = tl.reshape(tl.join(tl.join(o0, o2), tl.join(o1, o3)), (T, 4))
    if HINT == 1:
        tl.store(out_ptr + offsets, result, cache_modifier=".cs")
    elif HINT == 2:
        tl.store(out_ptr + offsets, result, cache_modifier=".cg")
    else:
        tl.store(out_ptr + offsets, result)


class ModelNew(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, 4, padding=3, groups=channels, dtype=torch.bfloat16)

    def forward(self, x):
        batch, channels, length = x.shape
        assert length % (8 * VECTORS) == 0
        per_row = length // (8 * VECTORS)
        out = torch.empty_like(x)
        taps = self.conv.weight.detach().view(-1).view(torch.int64)
        conv_silu[(batch * channels * per_row,)](
            x.view(torch.int32), taps, self.conv.bias, out.view(torch.int32),
            CHANNELS=channels, PER_ROW=per_row, T=VECTORS, HINT=STORE_HINT,
            POLICY=["", "evict_first", "evict_last"][LOAD_HINT], num_warps=min(WARPS, VECTORS // 32),
        )
        return out
