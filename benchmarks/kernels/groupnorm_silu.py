# Found by a Kernelgrove search with model-written mutations, on nvidia-h200.
import torch
import triton
import triton.language as tl
from torch import nn

CHUNK = 8192
PER_THREAD = 128
SPARE_REGS = 24
AHEAD = 512  # Prefetch distance in units of 16 KB; 0 turns it off.
STORE_MODE = 0
TUNE = {"CHUNK": [8192, 16384], "PER_THREAD": [64, 128], "SPARE_REGS": [24, 32, 48], "AHEAD": [0, 128, 256, 512], "STORE_MODE": [0, 1]}


@triton.jit
def add_pairs(a0, b0, a1, b1):
    return a0 + a1, b0 + b1


@triton.jit
def prefetch(ptr, wanted, BYTES: tl.constexpr):
    size = tl.where(wanted, BYTES, 0).to(tl.int32)
    tl.inline_asm_elementwise(
        "{ .reg .pred pf; .reg .u32 me; mov.u32 me, %tid.x; setp.eq.u32 pf, me, 0; setp.ne.and.u32 pf, $2, 0, pf; @pf cp.async.bulk.prefetch.L2.global [$1], $2; mov.u32 $0, 0; }",
        "=r,l,r", [ptr.to(tl.int64), size], tl.int32, False, 1)


@triton.jit
def group_norm_silu(x_ptr, w_ptr, b_ptr, out_ptr, board_ptr,
                    C: tl.constexpr, HW: tl.constexpr, PARTS: tl.constexpr, CHUNK: tl.constexpr,
                    CHUNKS: tl.constexpr, LEAD: tl.constexpr, INV_COUNT: tl.constexpr, EPS: tl.constexpr,
                    STORE: tl.constexpr):
    pid = tl.program_id(0)
    group = pid // PARTS
    part = pid % PARTS
    channel = (pid // (HW // CHUNK)) % C
    offsets = pid * CHUNK + tl.arange(0, CHUNK)
    own = board_ptr + group * 32 + part

    # Every slot is written once per call, so all of them start a call in the same phase.
    before = tl.load(own, volatile=True)
    # Sums are taken around the group's first element, which avoids cancellation.
    pivot_raw = tl.load(x_ptr + group * (PARTS * CHUNK))
    x = tl.load(x_ptr + offsets)
    w_raw = tl.load(w_ptr + channel)
    b_raw = tl.load(b_ptr + channel)
    if LEAD > 0:
        prefetch(x_ptr + (pid + LEAD) * CHUNK, pid + LEAD < CHUNKS, 2 * CHUNK)

    pivot = pivot_raw.to(tl.float32)
    d = x.to(tl.float32) - pivot
    s1, s2 = tl.reduce((d, d * d), 0, add_pairs)

    # One word holds both sums, and its lowest bit is this call's phase.
    phase = (before.to(tl.int32) & 1) ^ 1
    upper = s1.to(tl.int32, bitcast=True).to(tl.int64) << 32
    lower = ((s2.to(tl.int32, bitcast=True) & 0x7FFFFFFE) | phase).to(tl.int64)
    tl.debug_barrier()  # Every warp has read the old phase.
    tl.atomic_xchg(own, upper | lower, sem="relaxed")

    lanes = tl.arange(0, 32)
    used = lanes < PARTS
    slots = board_ptr + group * 32 + tl.minimum(lanes, PARTS - 1)
    words = tl.load(slots, volatile=True)
    while tl.max((words.to(tl.int32) ^ phase) & 1, 0) != 0:
        words = tl.load(slots, volatile=True)

    firsts = tl.where(used, (words >> 32).to(tl.int32).to(tl.float32, bitcast=True), 0.0)
    seconds = tl.where(used, (words.to(tl.int32) & 0x7FFFFFFE).to(tl.float32, bitcast=True), 0.0)
    centre = tl.sum(firsts, 0) * INV_COUNT
    variance = tl.maximum(tl.sum(seconds, 0) * INV_COUNT - centre * centre, 0.0)
    rstd = tl.rsqrt(variance + EPS)
    scale = 0.5 * w_raw.to(tl.float32) * rstd
    shift = 0.5 * b_raw.to(tl.float32) - (centre + pivot) * scale

    # Multiplying by a one that is only known now keeps x packed in registers during the wait.
    one = tl.where(rstd > 0.0, 1.0, 0.0).to(tl.float16)
    ones = tl.zeros((CHUNK,), tl.float16) + one
    again = tl.inline_asm_elementwise("mul.f16x2 $0, $1, $2;", "=r,r,r", [x, ones], tl.float16, True, 2)

    h = again.to(tl.float32) * scale + shift
    t = tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [h], tl.float32, True, 1)
    tl.store(out_ptr + offsets, (h * t + h).to(tl.float16), cache_modifier=STORE)


class ModelNew(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm = nn.GroupNorm(32, channels, dtype=torch.float16)
        self._board = None
        self._key = None

    def forward(self, x):
        batch, channels, height, width = x.shape
        hw = height * width
        count = channels // 32 * hw
        parts = count // CHUNK
        groups = batch * 32
        key = (groups, parts, x.device)
        if self._key != key:
            self._board = torch.zeros(groups * 32, dtype=torch.int64, device=x.device)
            self._key = key
        out = torch.empty_like(x)
        group_norm_silu[(groups * parts,)](
            x, self.norm.weight, self.norm.bias, out, self._board,
            C=channels, HW=hw, PARTS=parts, CHUNK=CHUNK, CHUNKS=groups * parts, LEAD=AHEAD * 8192 // CHUNK,
            INV_COUNT=1.0 / count, EPS=self.norm.eps, STORE=("", ".cs")[STORE_MODE],
            num_warps=CHUNK // (32 * PER_THREAD), num_stages=1, maxnreg=PER_THREAD // 2 + SPARE_REGS,
        )
        return out
