"""Refuses sizes that the device cannot hold, before they are allocated where that can be known."""

import math
from typing import Any

import torch

from kernelgrove import InputError
from workers import resources
from workers.models import OperatorMode

COPIES = 4
"""The judge, an arena, a runner and the work in between each need the tensors once."""


class TooLarge(InputError):
    pass


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | TooLarge | torch.OutOfMemoryError):
        return True
    return resources.lacked_memory(str(error)) or "size calculation overflowed" in str(error)


def too_large(free: int, needed: float | None = None) -> TooLarge:
    need = f"judging it needs at least {needed / 2**30:,.1f} GiB" if needed else "the reference ran out of it"
    return TooLarge(f"too large for the device's memory: {need}, and {free / 2**30:.1f} GiB are free; use --set")


def require(size: float, free: int) -> None:
    if COPIES * size > free:
        raise too_large(free, COPIES * size)


class SizeCheck(OperatorMode):
    """Stops a factory such as `randn` before it fills a tensor that is too large."""

    def __init__(self, free: int) -> None:
        super().__init__()
        self._free = free

    def operator(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        given = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
        if isinstance(given.get("size"), list | tuple) and "self" not in given:
            require(math.prod(given["size"]) * (given.get("dtype") or torch.get_default_dtype()).itemsize, self._free)
        return func(*args, **kwargs)
