"""Fills the gaps in Triton's interpreter that would fail an honest kernel on a CPU."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch

AS_IN_TORCH = (
    "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor fmod hypot "
    "isinf isnan lgamma log log10 log1p log2 pow rsqrt sin sinh sqrt tan tanh trunc"
)
TORCH_NAMES = {
    **{name: name for name in AS_IN_TORCH.split()},
    **{f"fast_{name}f": name for name in ("cos", "exp", "log", "log10", "log2", "pow", "sin", "tan")},
    "rint": "round",
    "nearbyint": "round",
    "fast_dividef": "div",
    "div_rn": "div",
    "sqrt_rn": "sqrt",
}


@functools.cache
def prepare() -> None:
    """Before the kernel's file runs, which may import functions by name."""
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.language.extra import libdevice
    from triton.runtime import interpreter

    # These are empty until a GPU's compiler replaces them.
    for name in [name for name, member in vars(libdevice).items() if callable(member)]:
        setattr(libdevice, name, functools.partial(_libdevice, name))
    interpreter._patch_lang_tensor = functools.partial(_with_index, interpreter._patch_lang_tensor)


def _with_index(patch: Callable[[Any, Any], None], tensor: Any, scope: Any) -> None:
    """Triton 3.6 takes `int()` of an array for a loop's bound, which NumPy 2.4 refuses."""
    patch(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))


def _libdevice(name: str, *values: Any) -> Any:
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle, interpreter_semantic

    if name not in TORCH_NAMES:
        raise NotImplementedError(f"Triton's interpreter has no libdevice.{name}; check this kernel on a GPU")
    tensors = [interpreter_semantic.to_tensor(value) for value in values]
    if narrow := [one.dtype for one in tensors if one.dtype.is_floating() and one.dtype.primitive_bitwidth < 32]:
        raise TypeError(f"libdevice.{name} takes no {narrow[0]}; convert it to float32")
    result = getattr(torch, TORCH_NAMES[name])(*(torch.tensor(one.handle.data) for one in tensors))
    dtype = {torch.bool: tl.int1, torch.float32: tl.float32, torch.float64: tl.float64}.get(result.dtype)
    dtype = dtype or tensors[0].dtype
    kind = tl.block_type(dtype, list(result.shape)) if any(one.type.is_block() for one in tensors) else dtype
    return tl.tensor(TensorHandle(result.numpy(), dtype), kind)
