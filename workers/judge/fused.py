"""`errors.measure` on a GPU, in one pass over the data where torch's operators take a dozen."""

import torch
import triton
import triton.language as tl

BLOCK = 4096


@triton.jit(do_not_specialize=["scale", "floor", "limit", "negligible"])  # type: ignore[untyped-decorator]
def error_sums(
    value_ptr: tl.tensor,
    truth_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    count: tl.tensor,
    scale: tl.tensor,
    floor: tl.tensor,
    limit: tl.tensor,
    negligible: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    block = tl.program_id(0).to(tl.int64)
    offsets = block * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(value_ptr + offsets, offsets < count, other=0).to(tl.float32)
    truth = tl.load(truth_ptr + offsets, offsets < count, other=0)
    same = (value == truth) | ((value != value) & (truth != truth))
    error = tl.abs(value - truth)
    error = tl.where(same, 0.0, tl.where(error == error, error, float("inf")))
    size = tl.where(tl.abs(truth) < float("inf"), tl.abs(truth), 0.0)
    counted = size > negligible
    tl.store(sums_ptr + 5 * block, tl.max(error))
    tl.store(sums_ptr + 5 * block + 1, tl.max(error - floor * size))
    tl.store(sums_ptr + 5 * block + 2, tl.sum((error / scale) * (error / scale)))
    tl.store(sums_ptr + 5 * block + 3, tl.sum((counted & (error > limit * size)).to(tl.float32)))
    tl.store(sums_ptr + 5 * block + 4, tl.sum(counted.to(tl.float32)))


def partial_sums(
    value: torch.Tensor, truth: torch.Tensor, scale: float, floor: float, limit: float, negligible: float
) -> torch.Tensor:
    blocks = triton.cdiv(value.numel(), BLOCK)
    sums = torch.empty(blocks, 5, dtype=torch.float32, device=value.device)
    numbers = (float(number) for number in (scale, floor, min(limit, 1e30), negligible))
    error_sums[(blocks,)](value, truth, sums, value.numel(), *numbers, BLOCK=BLOCK, num_warps=8)
    return sums.double()
