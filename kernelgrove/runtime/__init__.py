"""Compiles the C++, CUDA and SYCL source strings in a kernel file. docs/formats.md has examples."""

from kernelgrove.runtime.arguments import CompileError
from kernelgrove.runtime.dpcpp import sycl
from kernelgrove.runtime.host import cpp
from kernelgrove.runtime.nvrtc import cuda

__all__ = ["CompileError", "cpp", "cuda", "sycl"]
