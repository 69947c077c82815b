"""C++ for the CPU, built for this host with OpenMP and loaded through ctypes."""

import ctypes
import functools
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from kernelgrove.runtime.arguments import CompileError, Signature, with_defines

FLAGS = ("-std=c++20", "-O3", "-march=native", "-fopenmp", "-fPIC", "-fno-math-errno", "-fno-trapping-math")
INDUCTOR_HEADER = "torch/csrc/inductor/cpp_prefix.h"
SLOW_HEADERS = (INDUCTOR_HEADER, "immintrin.h")
HEADER_CACHE_VARIABLE = "KERNELGROVE_HEADER_CACHE"


class Library:
    """Each `extern "C"` function of the source is an attribute that takes tensors and numbers."""

    def __init__(self, source: str, assembly: str, path: Path) -> None:
        self._source = source
        self._library = ctypes.CDLL(str(path))
        self._code = (source, assembly)

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name.startswith("__"):
            raise AttributeError(name)
        signature = Signature(self._source, name, "cpu")
        try:
            function: Any = self._library[name]
        except AttributeError:
            raise AttributeError(f'`{name}` is not exported: declare it extern "C"') from None
        function.restype = None
        function.code = self._code  # The judge reads a kernel's cell from it.

        def call(*arguments: Any) -> None:
            function(*signature.convert(arguments))

        setattr(self, name, call)
        return call


def cpp(source: str, defines: Mapping[str, object] | None = None, flags: Sequence[str] = ()) -> Library:
    """Compile `source`, with each of `defines` as a macro."""
    return _build(with_defines(source, defines), tuple(flags))


def compiler() -> str | None:
    return next(
        (found for name in (os.environ.get("CXX"), "g++", "c++") if name and (found := shutil.which(name))), None
    )


def slow_header(source: str) -> str | None:
    return next((header for header in SLOW_HEADERS if f"<{header}>" in source), None)


def precompile(header: str) -> None:
    """Put a slow header into the cache, from which later builds take it."""
    target = _cached(header)
    if target is None or target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as name:
        folder = Path(name)
        (folder / "header.h").write_text(f"#include <{header}>\n")
        _run([*_flags(header), "-x", "c++-header", "header.h", "-o", "header.h.gch"], folder)
        (folder / "header.h.gch").replace(f"{target}.gch")
        (folder / "header.h").replace(target)


@functools.lru_cache(maxsize=64)
def _build(source: str, flags: tuple[str, ...]) -> Library:
    header = slow_header(source)
    cached = _cached(header) if header else None
    first = ["-include", str(cached if cached and cached.exists() else header)] if header else []
    libraries = Path(torch.__path__[0], "lib")
    links = [f"-L{libraries}", "-ltorch_cpu", "-lc10"] if header == INDUCTOR_HEADER else []
    # Not with `flags`: linking with -ffast-math would change the whole process's floating-point mode.
    links += [flag for flag in flags if flag.startswith(("-l", "-L", "-Wl,"))]
    with tempfile.TemporaryDirectory(prefix="kernelgrove-") as name:
        folder = Path(name)
        (folder / "kernel.cpp").write_text(source, encoding="utf-8")
        _run([*_flags(header), *flags, *first, "-S", "kernel.cpp"], folder)
        _run(["-shared", "-fopenmp", "kernel.s", "-o", "kernel.so", *links], folder)
        try:
            return Library(source, (folder / "kernel.s").read_text(errors="replace"), folder / "kernel.so")
        except OSError as error:
            raise CompileError(str(error).removeprefix(f"{folder}/")) from None


def _flags(header: str | None) -> list[str]:
    if header != INDUCTOR_HEADER:
        return list(FLAGS)
    capability = torch.backends.cpu.get_cpu_capability().replace("DEFAULT", "NONE").replace(" ", "_")
    macros = [f"-DCPU_CAPABILITY_{capability}", "-DC10_USING_CUSTOM_GENERATED_MACROS", "-DNDEBUG"]
    return [*FLAGS, *macros, "-fno-tree-loop-vectorize", "-w", f"-I{Path(torch.__path__[0], 'include')}"]


def _cached(header: str) -> Path | None:
    if not (cache := os.environ.get(HEADER_CACHE_VARIABLE)):
        return None
    # The compiler itself passes over a precompiled header that was made for another CPU or by another version.
    key = hashlib.sha256(repr((header, _flags(header), compiler(), torch.__version__)).encode()).hexdigest()
    return Path(cache, f"{key[:16]}.h")


def _run(arguments: Sequence[str], folder: Path) -> None:
    if not (program := compiler()):
        raise CompileError("no C++ compiler found: install g++, or name one in CXX")
    done = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise CompileError(done.stderr.strip() or f"{program} ended with status {done.returncode}")
