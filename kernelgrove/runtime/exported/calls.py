"""Takes a call's arguments and a module's weights apart."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from kernelgrove.runtime.exported.passes import ALIGNMENT
from kernelgrove.runtime.nesting import Skeleton

PLAIN = (torch.Tensor, torch.nn.Parameter)
SIMPLE = (type(None), bool, int, float, str, torch.dtype)
Known = tuple[tuple[str, ...], str, torch.Size, tuple[int, ...], torch.dtype, torch.device]
"""A weight's owners and name, and what a kernel relies on. A plain tuple unpacks fastest."""


def gather(skeleton: Skeleton, value: Any, found: list[torch.Tensor]) -> bool:
    """Whether the value is nested alike, and equal in all but its tensors, which are added to `found`."""
    if "tensor" in skeleton:
        found.append(value)
        return is_plain(value)
    for name, kind in (("list", list), ("tuple", tuple)):
        if name in skeleton:
            return isinstance(value, kind) and gather_all(skeleton[name], value, found)
    if "dict" in skeleton:
        keys, items = [key for key, _ in skeleton["dict"]], [item for _, item in skeleton["dict"]]
        return isinstance(value, dict) and list(value) == keys and gather_all(items, list(value.values()), found)
    if "dtype" in skeleton:
        return value is getattr(torch, skeleton["dtype"])
    wanted = float(skeleton["float"]) if "float" in skeleton else skeleton["value"]
    return type(value) is type(wanted) and value == wanted


def gather_all(skeletons: Sequence[Skeleton], values: Any, found: list[torch.Tensor]) -> bool:
    if len(skeletons) != len(values):
        return False
    for skeleton, value in zip(skeletons, values, strict=True):  # noqa: SIM110, since a generator is slower.
        if not gather(skeleton, value, found):
            return False
    return True


def is_plain(value: Any) -> bool:
    of_kind = type(value) in PLAIN or (torch.compiler.is_compiling() and isinstance(value, torch.Tensor))
    return of_kind and value.layout == torch.strided and not value.is_nested


def key_of(values: Iterable[Any], found: list[torch.Tensor]) -> tuple[Any, ...]:
    """Equal for calls that one kernel may serve alike. A value of any other kind makes it equal to none."""
    key: list[Any] = []
    for value in values:
        if (kind := type(value)) in PLAIN:
            found.append(value)
            try:
                key += (value.shape, value.stride(), value.dtype, value.device, value.data_ptr() % ALIGNMENT)
            except RuntimeError:  # It is sparse, nested or under vmap. To ask first would slow every call.
                key.append(object())
        elif kind in SIMPLE:
            key += (kind, value)
        elif kind is tuple or kind is list:
            key += (kind, key_of(value, found))
        elif kind is dict:
            key += (kind, tuple(value), key_of(value.values(), found))
        else:
            key.append(object())
    return tuple(key)


def weight(module: Any, path: Sequence[str]) -> Any:
    for name in path:
        module = getattr(module, name, None)
    return module


def known(path: Sequence[str], weight: torch.Tensor) -> Known:
    return tuple(path[:-1]), path[-1], weight.shape, weight.stride(), weight.dtype, weight.device


def weights_like(module: Any, earlier: Sequence[Known]) -> list[torch.Tensor] | None:
    """None unless all are like the earlier ones. A module's own `__getattr__` would take a microsecond a step."""
    found = []
    try:
        for owners, name, shape, strides, dtype, device in earlier:
            owner = module
            for step in owners:
                owner = owner._modules[step]
            one = owner._parameters[name] if name in owner._parameters else getattr(owner, name)
            if type(one) not in PLAIN or one.data_ptr() % ALIGNMENT or one.dtype is not dtype:
                return None
            if one.shape != shape or one.stride() != strides or one.device != device:
                return None
            found.append(one)
    except (KeyError, AttributeError, RuntimeError):
        return None
    return found
