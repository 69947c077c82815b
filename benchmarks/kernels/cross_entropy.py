# Found by a Kernelgrove search with model-written mutations, on nvidia-h200.
import torch
import triton
import triton.language as tl

WARPS = 8
STAGES = 4
LOAD_HINT = 0
TUNE = {'WARPS': [2, 4, 8, 16], 'STAGES': [1, 2, 3, 4], 'LOAD_HINT': [0, 1], 'LOOP_UNROLL': [1, 2, 4]}


LOOP_UNROLL = 1
_LOOP_UNROLL = tl.constexpr(LOOP_UNROLL)


@triton.jit
def cross_entropy(x_ptr, target_ptr, out_ptr, V: tl.constexpr, BODY: tl.constexpr, EDGE: tl.constexpr,
                  THREADS: tl.constexpr, STAGES: tl.constexpr, POLICY: tl.constexpr):
    LOG2E: tl.constexpr = 1.4426950408889634
    row = tl.program_id(0)
    target = tl.load(target_ptr + row).to(tl.int32)
    if target == -100:
        tl.store(out_ptr + row, 0.0)
    else:
        begin = row * V
        aligned = ((begin + 63) // 64) * 64

        # Whatever lies before and after the aligned body.
        j = tl.arange(0, EDGE)
        inside = j < V - BODY
        edge_at = begin + tl.where(j < aligned - begin, j, j + BODY)
        edge_raw = tl.load(x_ptr + edge_at, mask=inside, other=0.0)
        picked = tl.load(x_ptr + begin + target)

        tile = tl.arange(0, THREADS)[:, None] * 8 + tl.arange(0, 8)[None, :]
        m = tl.full((THREADS,), -1.0e30, tl.float32)  # In units of log2.
        s = tl.zeros((THREADS,), tl.float32)
        total = tl.zeros((THREADS,), tl.float32)
        for i in tl.range(0, BODY // (THREADS * 32), num_stages=STAGES, loop_unroll_factor=_LOOP_UNROLL):
            p = x_ptr + (aligned + i * (THREADS * 32)) + tile
            a = tl.load(p, eviction_policy=POLICY).to(tl.float32)
            b = tl.load(p + THREADS * 8, eviction_policy=POLICY).to(tl.float32)
            c = tl.load(p + THREADS * 16, eviction_policy=POLICY).to(tl.float32)
            d = tl.load(p + THREADS * 24, eviction_policy=POLICY).to(tl.float32)
            top = tl.max(tl.maximum(tl.maximum(a, b), tl.maximum(c, d)), 1)
            m_new = tl.maximum(m, top * LOG2E)
            shift = m_new[:, None]
            e = (tl.exp2(a * LOG2E - shift) + tl.exp2(b * LOG2E - shift)) + (
                tl.exp2(c * LOG2E - shift) + tl.exp2(d * LOG2E - shift))
            s = s * tl.exp2(m - m_new) + tl.sum(e, 1)
            total += tl.sum((a + b) + (c + d), 1)
            m = m_new

        edge = edge_raw.to(tl.float32)
        low_edge = tl.where(inside, edge, -1.0e30)
        peak = tl.maximum(tl.max(m, 0), tl.max(low_edge, 0) * LOG2E)
        mass = tl.sum(s * tl.exp2(m - peak), 0) + tl.sum(tl.exp2(low_edge * LOG2E - peak), 0)
        everything = tl.sum(total, 0) + tl.sum(edge, 0)
        small = tl.log(mass) - everything * (0.1 / V) - 0.9 * picked.to(tl.float32)
        tl.store(out_ptr + row, peak * 0.6931471805599453 + small)


class ModelNew(torch.nn.Module):
    def forward(self, logits, target):
        rows, vocab = logits.shape
        body = (vocab - 63) // 16384 * 16384
        out = torch.empty(rows, dtype=torch.float32, device=logits.device)
        cross_entropy[(rows,)](
            logits, target, out, V=vocab, BODY=body, EDGE=triton.next_power_of_2(vocab - body),
            THREADS=32 * WARPS, STAGES=STAGES, POLICY=("", "evict_first")[LOAD_HINT], num_warps=WARPS)
        return out
