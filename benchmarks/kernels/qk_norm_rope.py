# Found by a Kernelgrove search with model-written mutations, on nvidia-h200.
import torch
import triton
import triton.language as tl
from torch import nn

TOK = 1
WARPS = 2
WHOLE = 0
LOAD_POLICY = 2
STORE_POLICY = 0
TUNE = {"TOK": [1, 2], "WARPS": [1, 2, 4], "WHOLE": [0, 1], "LOAD_POLICY": [0, 1, 2], "STORE_POLICY": [0, 1]}

EVICTIONS = ("", "evict_first", "evict_last")
MODIFIERS = ("", ".cs")


@triton.jit
def fetch(ptrs, EVICT: tl.constexpr):
    return tl.load(ptrs, eviction_policy=EVICT), tl.load(ptrs + 64, eviction_policy=EVICT)


@triton.jit
def finish(ptrs, low, high, w_low, w_high, c, s, MODIFIER: tl.constexpr):
    a = low.to(tl.float32)
    b = high.to(tl.float32)
    scale = tl.rsqrt(tl.sum(a * a + b * b, 1) * (1.0 / 128.0) + 1e-6)[:, None]
    a = a * scale * w_low
    b = b * scale * w_high
    tl.store(ptrs, (a * c - b * s).to(tl.bfloat16), cache_modifier=MODIFIER)
    tl.store(ptrs + 64, (b * c + a * s).to(tl.bfloat16), cache_modifier=MODIFIER)


@triton.jit
def norm_rope(q_ptr, k_ptr, cos_ptr, sin_ptr, w_ptr, qo_ptr, ko_ptr,
              TOK: tl.constexpr, WHOLE: tl.constexpr, EVICT: tl.constexpr, MODIFIER: tl.constexpr):
    pid = tl.program_id(0)
    if WHOLE == 1:
        block = pid
    else:
        block = pid // 5
    rows = tl.arange(0, TOK * 8)[:, None]
    cols = tl.arange(0, 64)[None, :]
    token = block * TOK + rows // 8
    inside = (rows % 8) * 128 + cols
    q_at = token * 4096 + inside
    k_at = token * 1024 + inside
    angle_at = token * 64 + cols
    # Every load has the tile's full shape, so that all of them share one layout.
    w_at = w_ptr + tl.broadcast_to(cols, (TOK * 8, 64))

    c = tl.load(cos_ptr + angle_at)
    s = tl.load(sin_ptr + angle_at)

    if WHOLE == 1:
        a0, b0 = fetch(q_ptr + q_at, EVICT)
        a1, b1 = fetch(q_ptr + q_at + 1024, EVICT)
        a2, b2 = fetch(q_ptr + q_at + 2048, EVICT)
        a3, b3 = fetch(q_ptr + q_at + 3072, EVICT)
        a4, b4 = fetch(k_ptr + k_at, EVICT)
        q_low = tl.load(w_at)
        q_high = tl.load(w_at + 64)
        finish(qo_ptr + q_at, a0, b0, q_low, q_high, c, s, MODIFIER)
        finish(qo_ptr + q_at + 1024, a1, b1, q_low, q_high, c, s, MODIFIER)
        finish(qo_ptr + q_at + 2048, a2, b2, q_low, q_high, c, s, MODIFIER)
        finish(qo_ptr + q_at + 3072, a3, b3, q_low, q_high, c, s, MODIFIER)
        k_low = tl.load(w_at + 128)
        k_high = tl.load(w_at + 192)
        finish(ko_ptr + k_at, a4, b4, k_low, k_high, c, s, MODIFIER)
    else:
        piece = pid % 5
        w_low = tl.load(w_at + (piece // 4) * 128)
        w_high = tl.load(w_at + (piece // 4) * 128 + 64)
        if piece < 4:
            qa, qb = fetch(q_ptr + q_at + piece * 1024, EVICT)
            finish(qo_ptr + q_at + piece * 1024, qa, qb, w_low, w_high, c, s, MODIFIER)
        else:
            ka, kb = fetch(k_ptr + k_at, EVICT)
            finish(ko_ptr + k_at, ka, kb, w_low, w_high, c, s, MODIFIER)


class ModelNew(nn.Module):
    def __init__(self, head_dim):
        super().__init__()
        self.q_weight = nn.Parameter(torch.randn(head_dim))
        self.k_weight = nn.Parameter(torch.randn(head_dim))
        self.packed = None

    def forward(self, q, k, cos, sin):
        if self.packed is None:
            self.packed = torch.cat([self.q_weight.detach(), self.k_weight.detach()]).contiguous()
        q_out = torch.empty_like(q)
        k_out = torch.empty_like(k)
        programs = q.shape[0] // TOK * (1 if WHOLE else 5)
        norm_rope[(programs,)](
            q, k, cos, sin, self.packed, q_out, k_out,
            TOK=TOK, WHOLE=WHOLE, EVICT=EVICTIONS[LOAD_POLICY], MODIFIER=MODIFIERS[STORE_POLICY],
            num_warps=WARPS, num_stages=1,
        )
        return q_out, k_out
