"""`errors.measure` on a GPU, in one launch where torch's operators take a dozen, and as many passes."""

import torch
import triton
import triton.language as tl

BLOCK = 2048
STEPS = 16
"""Blocks for each program, so that few programs contend for the totals."""


@triton.jit(do_not_specialize=["scale", "floor", "limit", "negligible"])  # type: ignore[untyped-decorator]
def error_sums(
    value_ptr: tl.tensor,
    truth_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    count: tl.tensor,
    scale: tl.tensor,
    floor: tl.tensor,
    limit: tl.tensor,
    negligible: tl.tensor,
    BLOCK: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    largest = tl.zeros([BLOCK], tl.float32)
    excess = tl.zeros([BLOCK], tl.float32)
    squares = tl.zeros([BLOCK], tl.float32)
    over_limit = tl.zeros([BLOCK], tl.int32)
    counted = tl.zeros([BLOCK], tl.int32)
    for step in range(STEPS):
        offsets = (tl.program_id(0).to(tl.int64) * STEPS + step) * BLOCK + tl.arange(0, BLOCK)
        value = tl.load(value_ptr + offsets, offsets < count, other=0).to(tl.float32)
        truth = tl.load(truth_ptr + offsets, offsets < count, other=0)
        same = (value == truth) | ((value != value) & (truth != truth))
        error = tl.abs(value - truth)
        error = tl.where(same, 0.0, tl.where(error == error, error, float("inf")))
        size = tl.where(tl.abs(truth) < float("inf"), tl.abs(truth), 0.0)
        largest = tl.maximum(largest, error)
        excess = tl.maximum(excess, error - floor * size)
        squares += (error / scale) * (error / scale)
        over_limit += ((size > negligible) & (error > limit * size)).to(tl.int32)
        counted += (size > negligible).to(tl.int32)
    tl.atomic_max(totals_ptr, tl.max(largest).to(tl.float64), sem="relaxed")
    tl.atomic_max(totals_ptr + 1, tl.max(excess).to(tl.float64), sem="relaxed")
    tl.atomic_add(totals_ptr + 2, tl.sum(squares).to(tl.float64), sem="relaxed")
    tl.atomic_add(totals_ptr + 3, tl.sum(over_limit).to(tl.float64), sem="relaxed")
    tl.atomic_add(totals_ptr + 4, tl.sum(counted).to(tl.float64), sem="relaxed")


def totals(
    value: torch.Tensor, truth: torch.Tensor, scale: float, floor: float, limit: float, negligible: float
) -> torch.Tensor:
    found = torch.zeros(5, dtype=torch.float64, device=value.device)
    numbers = (float(number) for number in (scale, floor, min(limit, 1e30), negligible))
    programs = -(-(count := value.numel()) // (BLOCK * STEPS))
    error_sums[(programs,)](value, truth, found, count, *numbers, BLOCK=BLOCK, STEPS=STEPS, num_warps=8)
    return found
