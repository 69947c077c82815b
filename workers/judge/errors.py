"""Measures how far one tensor is from another, in chunks, since one may hold 2³¹ elements."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Yardstick:
    scale: float
    """The truth's RMS. Errors are squared as multiples of it, so that none overflows or underflows."""
    floor: float = 0
    relative_limit: float = math.inf
    negligible: float = 0
    """True values this small have no relative error worth counting."""


@dataclass(frozen=True)
class Errors:
    largest: float
    excess: float
    """The largest of each element's error, less `floor` times its true size; or zero."""
    rms: float
    over_limit: int
    counted: int


def measure(value: torch.Tensor, truth: torch.Tensor, yardstick: Yardstick) -> Errors:
    """Both are flat. Matching infinities and NaNs are no error; any other is an infinite one."""
    return begin_measuring(value, truth, yardstick)()


def begin_measuring(value: torch.Tensor, truth: torch.Tensor, yardstick: Yardstick) -> Callable[[], Errors]:
    """Queues the work. Only the function that it returns waits for the device."""
    if not (count := value.numel()):
        return lambda: Errors(0, 0, 0, 0, 0)
    scale = max(yardstick.scale, 1e-30 if truth.dtype == torch.float32 else 1e-300)
    if value.is_cuda and truth.dtype == torch.float32 and value.dtype in (torch.float16, torch.bfloat16, torch.float32):
        from workers.judge import fused

        totals = fused.totals(value, truth, scale, yardstick.floor, yardstick.relative_limit, yardstick.negligible)
    else:
        parts = torch.stack([_partial_sums(value[part], truth[part], scale, yardstick) for part in chunks(value)])
        totals = torch.cat([parts[:, :2].amax(0).clamp_(min=0), parts[:, 2:].sum(0)])

    def result() -> Errors:
        largest, excess, squares, over_limit, counted = totals.tolist()
        return Errors(largest, excess, scale * math.sqrt(squares / count), int(over_limit), int(counted))

    return result


def distance(value: torch.Tensor, truth: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each element's error, and its true size."""
    if not truth.is_floating_point():
        return (value.long() - truth.long()).double().abs_(), truth.double().abs_()
    value = value.to(truth.dtype)
    error, size = (value - truth).abs_(), truth.abs()
    if not math.isfinite(error.sum()):
        same = (value == truth) | (value.isnan() & truth.isnan())
        error = error.nan_to_num_(math.inf, math.inf).masked_fill_(same, 0)
        size = size.nan_to_num_(0, 0)
    return error, size


def size_of(truth: torch.Tensor) -> tuple[float, float, int]:
    """The RMS and the largest size of the finite elements, and the number of others."""
    if not truth.numel():
        return 0, 0, 0
    values = truth if truth.is_floating_point() else truth.double()
    low, high = torch.stack(torch.aminmax(values)).tolist()
    others = 0
    if not math.isfinite(high - low):
        others = sum(int((~values[part].isfinite()).sum()) for part in chunks(values))
        values = values.nan_to_num(0, 0, 0)
        low, high = torch.stack(torch.aminmax(values)).tolist()
    peak = max(-low, high)
    # Squares are safe in this range. Outside it they are taken in float64.
    wide = None if 1e-12 < peak < 1e12 else torch.float64
    norms = torch.stack([torch.linalg.vector_norm(values[part], dtype=wide) for part in chunks(values)])
    return float(torch.linalg.vector_norm(norms.double())) / math.sqrt(values.numel()), peak, others


def chunks(tensor: torch.Tensor) -> Iterator[slice]:
    step = 1 << 18 if tensor.is_cpu else 1 << 26
    return (slice(start, start + step) for start in range(0, tensor.numel(), step))


def _partial_sums(value: torch.Tensor, truth: torch.Tensor, scale: float, yardstick: Yardstick) -> torch.Tensor:
    error, size = distance(value, truth)
    counted = size > yardstick.negligible
    over_limit = counted & (error > yardstick.relative_limit * size)
    sums = [error.max(), torch.sub(error, size, alpha=yardstick.floor).max(), error.div_(scale).square_().sum()]
    return torch.stack([part.double() for part in (*sums, over_limit.count_nonzero(), counted.count_nonzero())])
