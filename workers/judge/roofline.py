"""Counts a problem's work, measures the device's ceilings, and places a kernel between them."""

import collections
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kernelgrove.verdict import Launch, Profile
from workers import rewrites
from workers.devices import Device
from workers.jobs import Roofline
from workers.models import Declarations, OperatorMode, named_arguments

BOUND_SHARE = 0.5
"""Below this share of both ceilings, a kernel is bound by neither."""
PYTHON_MS = 0.2
"""What the interpreter may take around a CPU kernel, with cold caches."""
SPLIT_PRODUCTS = 3
"""So many float16 products, of the operands' high and low parts, are as accurate as one of float32."""
MATRIX_OPERATORS = ("mm", "bmm", "conv", "attention", "rnn")


class Work(OperatorMode):
    """Operations by type: a matrix operator's as torch counts them, and one an element for any other."""

    def __init__(self) -> None:
        super().__init__()
        self.matrix: collections.Counter[torch.dtype] = collections.Counter()
        self.other = 0
        self.operators: collections.Counter[str] = collections.Counter()
        self.rewritable = False

    def operator(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        touched = [value for value in tree_leaves((args, result)) if isinstance(value, torch.Tensor)]
        if touched and not func.is_view:
            self.operators[func.overloadpacket.__name__] += 1
            self.rewritable |= rewrites.applies(func, args, kwargs)
        if any(word in func.__name__ for word in MATRIX_OPERATORS):
            from torch.utils.flop_counter import flop_registry

            if count := flop_registry.get(func.overloadpacket):
                self.matrix[touched[0].dtype] += count(*_with_all_heads(func, args), **kwargs, out_val=result)
                return result
        if touched and not func.is_view and "copy" not in func.__name__:
            self.other += max(tensor.numel() for tensor in touched)
        return result


def _with_all_heads(func: Any, args: Sequence[Any]) -> Sequence[Any]:
    """torch 2.11 refuses to count attention whose heads share keys."""
    if "scaled_dot_product" not in func.__name__:
        return args
    named = named_arguments(func, args, {})
    for name in ("key", "value"):
        named[name] = named[name][:, :1].expand(-1, named["query"].shape[1], -1, -1)
    return list(named.values())[: len(args)]


def measure(device: Device, work: Work, moved_bytes: int, declared: Declarations) -> Roofline:
    types = {torch.float32, *(dtype for dtype in work.matrix if dtype in (torch.float16, torch.bfloat16))}
    if declared.precision in ("float16", "bfloat16"):
        types.add(getattr(torch, declared.precision))
    rate = max(matrix_rate(device, dtype) for dtype in types)
    may_split = device.queued and torch.float32 in work.matrix and types == {torch.float32}
    split_rate = matrix_rate(device, torch.float16) / SPLIT_PRODUCTS if may_split else 0
    found = Roofline(
        bytes=declared.bytes or moved_bytes,
        operations=work.matrix.total() or work.other if declared.operations is None else declared.operations,
        bytes_per_second=bandwidth(device),
        operations_per_second=max(rate, split_rate),
        splits_products=split_rate > rate,
        declared=False,
    )
    by_memory = found.bytes / found.bytes_per_second >= found.operations / found.operations_per_second
    return found.model_copy(update={"declared": (declared.bytes if by_memory else declared.operations) is not None})


def with_untraced(launches: Sequence[Launch], quickest_ms: float, on_host: bool) -> Sequence[Launch]:
    """The trace sees launches, not what goes on between them. If it missed most of a call, that is not own code."""
    missed = quickest_ms - sum(launch.time_ms for launch in launches)
    if missed > max(0.75 * quickest_ms, PYTHON_MS if on_host else 0):
        return [*launches, Launch(name="untraced", custom=False, time_ms=missed)]
    return launches


def profile(roofline: Roofline, time_ms: float, launches: Sequence[Launch], host_ms: float | None) -> Profile:
    byte_rate, operation_rate = 1e3 * roofline.bytes / time_ms, 1e3 * roofline.operations / time_ms
    memory, compute = byte_rate / roofline.bytes_per_second, operation_rate / roofline.operations_per_second
    return Profile(
        launches=tuple(launches),
        host_ms=host_ms,
        bytes_per_second=byte_rate,
        operations_per_second=operation_rate,
        bandwidth_share=memory,
        compute_share=compute,
        bound="latency" if max(memory, compute) < BOUND_SHARE else "memory" if memory > compute else "compute",
    )


def custom_share(launches: Sequence[Launch]) -> float:
    total = sum(launch.time_ms for launch in launches)
    return round(sum(launch.time_ms for launch in launches if launch.custom) / total, 4) if total else 0


def bandwidth(device: Device) -> float:
    size = min((32 if device.queued else 2) * device.cache_bytes, device.free_bytes() // 8)
    source = torch.rand(size // 4, device=device.torch_device)
    target = torch.zeros_like(source)
    copies = (lambda: target.copy_(source), lambda: torch.neg(source, out=target))
    return source.nbytes * max(*(2 / fastest(device, copy) for copy in copies), 1 / fastest(device, source.sum))


def matrix_rate(device: Device, dtype: torch.dtype) -> float:
    # A CPU with no 16-bit instructions is so slow at them that a small product has to do.
    side = (4096 if dtype == torch.float32 else 8192) if device.queued else (768 if dtype == torch.float32 else 384)
    matrix = torch.randn(side, side, dtype=dtype, device=device.torch_device)
    return 2 * side**3 / fastest(device, lambda: matrix @ matrix)


def fastest(device: Device, work: Callable[[], object]) -> float:
    marks = [device.mark()]
    for _ in range(6):
        work()
        marks.append(device.mark())
    device.synchronize()
    return min(map(device.elapsed_ms, marks, marks[1:])) / 1e3
