"""Compiles the C++ and CUDA source strings in a kernel file. docs/formats.md has examples."""

from kernelgrove.runtime.arguments import CompileError
from kernelgrove.runtime.host import cpp
from kernelgrove.runtime.nvrtc import cuda

__all__ = ["CompileError", "cpp", "cuda"]
