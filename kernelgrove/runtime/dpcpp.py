"""SYCL, built by Intel's DPC++ compiler, for the CPU or for an Intel GPU."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from kernelgrove.runtime.arguments import CompileError, Signature, with_defines

# The compiler's own default is fast, inexact arithmetic. Rounding a range would add a second copy of each kernel.
FLAGS = ("-fsycl", "-std=c++20", "-O3", "-fp-model=precise", "-fsycl-range-rounding=disable", "-fPIC", "-shared")
CPU_QUEUE = """
#include <sycl/sycl.hpp>
static sycl::queue& kernelgrove_cpu() {
    static auto* queue = new sycl::queue(sycl::cpu_selector_v, sycl::property::queue::in_order());
    return *queue;
}
extern "C" void kernelgrove_queue(void** queue) { *queue = &kernelgrove_cpu(); }
extern "C" void kernelgrove_wait() { kernelgrove_cpu().wait_and_throw(); }
"""


class _Pointer(ctypes._CFuncPtr):  # type: ignore[name-defined,misc]
    """A type of its own, so that the judge does not take these calls for plain C++."""

    _flags_ = ctypes._FUNCFLAG_CDECL  # type: ignore[attr-defined]
    _restype_ = None


class Program:
    """Each `extern "C"` function is an attribute. Its first parameter, a `sycl::queue&`, is supplied."""

    def __init__(self, source: str, path: Path) -> None:
        self._source, self._library = source, ctypes.CDLL(str(path))
        self._image = path.read_bytes()  # The judge reads a kernel's cell from it.

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("__"):
            raise AttributeError(name)
        signature = Signature(self._source, name, "cpu")
        if not signature.parameters or "queue" not in signature.parameters.pop(0)[0]:
            raise TypeError(f"the first parameter of `{name}` must be a sycl::queue&")
        try:
            function = _Pointer((name, self._library))
        except AttributeError:
            raise AttributeError(f'`{name}` is not exported: declare it extern "C"') from None

        def call(*arguments: Any) -> None:
            signature.device = next((value.device.type for value in arguments if torch.is_tensor(value)), "cpu")
            self._launch(name, function, signature.convert(arguments), signature.device)

        setattr(self, name, call)
        return call

    def _launch(self, name: str, function: Any, values: Sequence[Any], device: str) -> None:
        if device == "xpu":
            function(ctypes.c_void_p(torch.xpu.current_stream().sycl_queue), *values)
        elif device == "cpu":
            queue = ctypes.c_void_p()
            _Pointer(("kernelgrove_queue", self._library))(ctypes.byref(queue))
            function(queue, *values)
            _Pointer(("kernelgrove_wait", self._library))()
        else:
            raise TypeError(f"{name}: SYCL runs on a CPU or an Intel GPU, not on {device}")


def sycl(source: str, defines: Mapping[str, object] | None = None, flags: Sequence[str] = ()) -> Program:
    """Compile `source`, with each of `defines` as a macro."""
    return _build(with_defines(source, defines), tuple(flags))


def versions(device: str) -> dict[str, str]:
    """The compiler's, if there is one and it finds a `cpu` or a `gpu`, as asked."""
    if not (compiler := shutil.which("icpx")) or not (lister := shutil.which("sycl-ls")):
        return {}
    if f":{device}" not in subprocess.run([lister], capture_output=True, text=True, errors="replace").stdout:
        return {}
    return {"sycl": subprocess.run([compiler, "--version"], capture_output=True, text=True).stdout.partition("\n")[0]}


@functools.lru_cache(maxsize=64)
def _build(source: str, flags: tuple[str, ...]) -> Program:
    if not (compiler := shutil.which("icpx")):
        raise CompileError("no SYCL compiler found: put Intel's icpx on PATH")
    with tempfile.TemporaryDirectory(prefix="kernelgrove-") as name:
        folder = Path(name)
        (folder / "kernel.cpp").write_text(source + CPU_QUEUE, encoding="utf-8")
        command = [compiler, *FLAGS, *flags, "kernel.cpp", "-o", "kernel.so"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise CompileError(done.stderr.strip() or f"{compiler} ended with status {done.returncode}")
        try:
            return Program(source, folder / "kernel.so")
        except OSError as error:
            raise CompileError(str(error).removeprefix(f"{folder}/")) from None
