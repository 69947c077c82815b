"""CUDA C++, compiled by NVRTC and launched through the driver on torch's current stream."""

import ctypes
import functools
import os
import re
import shutil
import site
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from kernelgrove.runtime.arguments import CompileError, Signature, with_defines

Extent = int | tuple[int, ...]
# NVRTC has no standard library. These are the headers from it that kernels name out of habit.
_INTEGERS = "".join(
    f"typedef signed {base} int{bits}_t; typedef unsigned {base} uint{bits}_t;\n"
    for bits, base in ((8, "char"), (16, "short"), (32, "int"), (64, "long"))
)
_LIMITS = """#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#define FLT_MAX 3.402823466e+38f
#define FLT_MIN 1.175494351e-38f
#define FLT_EPSILON 1.192092896e-7f
"""
_HEADERS = {
    **dict.fromkeys(("stdint.h", "cstdint"), f"#pragma once\n{_INTEGERS}typedef unsigned long uintptr_t;\n"),
    **dict.fromkeys(("math.h", "cmath", "float.h", "cfloat"), _LIMITS),
}


def checked(result: tuple[Any, ...]) -> Any:
    """The value from a call to the CUDA bindings, or its error raised."""
    if int(result[0]):
        raise RuntimeError(f"CUDA error: {result[0].name}")
    return result[1] if len(result) > 1 else None


class Function:
    """`function[grid, block](*arguments)`, or `[grid, block, shared_bytes]` for dynamic shared memory."""

    def __init__(self, signature: Signature, handle: Any, ptx: str) -> None:
        self.signature, self.handle, self.ptx = signature, handle, ptx
        self._shared_limit = 0

    def __getitem__(self, shape: tuple[Any, ...]) -> Callable[..., None]:
        if not isinstance(shape, tuple) or len(shape) not in (2, 3):
            raise TypeError(f"launch as {self.signature.name}[grid, block](...) or [grid, block, shared_bytes](...)")
        grid, block, shared = (*shape, 0)[:3]
        return lambda *arguments: self.launch(_three(grid), _three(block), shared, arguments)

    def launch(self, grid: tuple[int, ...], block: tuple[int, ...], shared: int, arguments: Sequence[Any]) -> None:
        from cuda.bindings import driver

        if shared > self._shared_limit:
            limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(driver.cuFuncSetAttribute(self.handle, limit, shared))
            self._shared_limit = shared
        values = self.signature.convert(arguments)
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        stream = torch.cuda.current_stream().cuda_stream
        checked(driver.cuLaunchKernel(self.handle, *grid, *block, shared, stream, ctypes.addressof(pointers), 0))


class Module:
    """Each `__global__` function of the source is an attribute."""

    def __init__(self, source: str, cubin: bytes, ptx: str) -> None:
        from cuda.bindings import driver

        torch.cuda.synchronize()  # Makes torch's context current on this thread.
        self._source, self._ptx = source, ptx
        self._module = checked(driver.cuModuleLoadData(cubin))

    def __getattr__(self, name: str) -> Function:
        from cuda.bindings import driver

        if name.startswith("__"):
            raise AttributeError(name)
        signature = Signature(self._source, name, "cuda")
        entries = re.findall(
            rf"\.entry ({name}|_Z{len(name)}{name}\w*)\((.*?)^\}}", self._ptx, re.DOTALL | re.MULTILINE
        )
        if len(entries) != 1:
            raise AttributeError(f"`{name}` must be one __global__ function, not a template and not overloaded")
        function = Function(
            signature, checked(driver.cuModuleGetFunction(self._module, entries[0][0].encode())), entries[0][1]
        )
        setattr(self, name, function)
        return function


def cuda(source: str, defines: Mapping[str, object] | None = None, flags: Sequence[str] = ()) -> Module:
    """Compile `source` for the current GPU, with each of `defines` as a macro."""
    if not torch.cuda.is_available():
        raise CompileError("CUDA C++ needs an NVIDIA GPU, and this device is none")
    return _load(with_defines(source, defines), torch.cuda.current_device(), tuple(flags))


def compile_for(source: str, capability: tuple[int, int], flags: Sequence[str] = ()) -> tuple[bytes, str]:
    """The cubin and the PTX. Needs no GPU."""
    from cuda.bindings import nvrtc

    major, minor = capability
    options = [f"--gpu-architecture=sm_{major}{minor}{'a' if major >= 9 else ''}", "--std=c++17", "-lineinfo", *flags]
    options += [f"-I{folder}" for folder in _include_folders()]
    headers, names = [text.encode() for text in _HEADERS.values()], [name.encode() for name in _HEADERS]
    text = f"#include <stdint.h>\n#include <math.h>\n#line 1\n{source}".encode()
    program = checked(nvrtc.nvrtcCreateProgram(text, b"kernel.cu", len(names), headers, names))

    def read(size: Callable[..., Any], get: Callable[..., Any]) -> bytes:
        buffer = b" " * int(checked(size(program)))
        checked(get(program, buffer))
        return buffer

    try:
        if int(nvrtc.nvrtcCompileProgram(program, len(options), [os.fsencode(option) for option in options])[0]):
            log = read(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise CompileError(log.decode(errors="replace").strip("\0\n "))
        ptx = read(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).decode(errors="replace")
        return read(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), ptx
    finally:
        nvrtc.nvrtcDestroyProgram(program)


@functools.lru_cache(maxsize=64)
def _load(source: str, device: int, flags: tuple[str, ...]) -> Module:
    return Module(source, *compile_for(source, torch.cuda.get_device_capability(device), flags))


def _include_folders() -> list[Path]:
    """NVIDIA's wheels first, since they match the NVRTC that torch brought; then a toolkit."""
    sites = {Path(torch.__path__[0]).parent, *map(Path, site.getsitepackages())}
    wheels = [folder for place in sorted(sites) for folder in sorted(place.glob("nvidia/cu*/include"))]
    nvcc = shutil.which("nvcc")
    toolkit = os.environ.get("CUDA_HOME") or (Path(nvcc).resolve().parents[1] if nvcc else "/usr/local/cuda")
    folders = [*wheels, Path(toolkit, "include")]
    return [path for folder in folders for path in (folder, folder / "cccl") if path.is_dir()]


def _three(extent: Extent) -> tuple[int, ...]:
    return (extent, 1, 1) if isinstance(extent, int) else (*extent, 1, 1)[:3]
