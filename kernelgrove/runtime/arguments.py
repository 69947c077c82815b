"""Passes Python values to native functions, as the types that their definitions declare."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from kernelgrove import c_source


class CompileError(Exception):
    """The source did not build; the message is the compiler's."""


def with_defines(source: str, defines: Mapping[str, object] | None) -> str:
    lines = [f"#define {name} {int(v) if isinstance(v, bool) else v}\n" for name, v in (defines or {}).items()]
    return "".join(lines) + "#line 1\n" + source


class Signature:
    def __init__(self, source: str, name: str, device: str) -> None:
        parameters = c_source.parameters(source, name)
        if parameters is None:
            raise AttributeError(f"the source has no definition of `{name}(...)` outside a macro")
        self.name, self.parameters, self.device = name, parameters, device

    def convert(self, arguments: Sequence[Any]) -> list[Any]:
        if len(arguments) != len(self.parameters):
            raise TypeError(f"{self.name} takes {len(self.parameters)} arguments, not {len(arguments)}")
        return [self._one(*parameter, value) for parameter, value in zip(self.parameters, arguments, strict=True)]

    def _one(self, declaration: str, kind: Any, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if kind is not ctypes.c_void_p or value.device.type != self.device:
                raise TypeError(f"{self.name}: `{declaration}` cannot take a tensor on {value.device}")
            return ctypes.c_void_p(value.data_ptr())
        if isinstance(value, ctypes._SimpleCData | ctypes.Structure | ctypes.Array):
            return value
        if kind is None:
            raise TypeError(f"{self.name}: declare `{declaration}` with a plain C type, or pass a ctypes value")
        try:
            converted = kind(value)
        except TypeError:
            raise TypeError(f"{self.name}: `{declaration}` cannot take {value!r}") from None
        if isinstance(value, int) and not isinstance(converted.value, float) and (converted.value or 0) != value:
            raise OverflowError(f"{self.name}: {value} does not fit in `{declaration}`")
        return converted
