"""Tries what this host can do, by doing it, and prints the findings as JSON."""

import functools
import importlib
import shutil
from collections.abc import Callable, Iterator

import torch

from kernelgrove.runtime import cpp, dpcpp, nvrtc
from workers import sandbox
from workers.devices import open_device
from workers.devices.detection import BUILDS, MAKERS, count_gpus, gpu_kind
from workers.findings import FINDINGS, Finding

CPP_SOURCE = '#include <omp.h>\nextern "C" void threads(int* out) { *out = omp_get_max_threads(); }'
CUDA_SOURCE = (
    '#include <cuda_bf16.h>\nextern "C" __global__ void one(__nv_bfloat16* out) { *out = __float2bfloat16(1); }'
)
CUDA_BUILD = "install a CUDA build of torch, which brings it"


def findings() -> Iterator[Finding]:
    layers, gpus = sandbox.available_layers(), count_gpus()  # First: both fork, which CUDA does not survive.
    yield Finding(name="torch", status="ok", detail=str(torch.__version__))
    yield _attempt("cpu", lambda: _class_of("cpu"), "report this as a bug")
    if kind := gpu_kind():
        for name in (f"{kind}:{index}" for index in range(gpus)):
            needs = "cuda-bindings" if kind == "cuda" else "the Triton that belongs to this torch"
            yield _attempt(name, functools.partial(_class_of, name), f"install {needs}")
        if not gpus:
            remedy = f"check that the driver supports this {BUILDS[kind]} build, and that no variable hides the GPU"
            yield Finding(name=kind, status="missing", detail=f"torch finds no {MAKERS[kind]} GPU", remedy=remedy)
    else:
        yield Finding(
            name="cuda",
            status="missing",
            detail="torch was built for no GPU",
            remedy="on a host with a GPU, install the CUDA, ROCm or XPU build of torch",
        )
    yield _attempt("C++ compiler", _cpp, "install g++ 10 or later (Debian: apt install g++), or name one in CXX")
    yield _attempt("Triton", lambda: importlib.import_module("triton").__version__, CUDA_BUILD)
    yield _attempt("NVRTC", _nvrtc, f"{CUDA_BUILD}; or pip install cuda-bindings nvidia-cuda-nvrtc nvidia-cuda-runtime")
    yield _attempt("SYCL", _sycl, "optional: put Intel's icpx and its OpenCL or Level Zero runtime on PATH")
    for tool, purpose in (("compute-sanitizer", "memory checks of the result"), ("ncu", "hardware counters")):
        if path := shutil.which(tool):
            yield Finding(name=tool, status="ok", detail=path)
        else:
            yield Finding(
                name=tool, status="missing", detail=f"optional: {purpose}", remedy="put the CUDA toolkit on PATH"
            )
    for layer, remedy in sandbox.LAYERS.items():
        if layer in layers:
            yield Finding(name=f"sandbox: {layer}", status="ok", detail="works")
        else:
            yield Finding(
                name=f"sandbox: {layer}", status="missing", detail="kernels run without this layer", remedy=remedy
            )


def _attempt(name: str, action: Callable[[], str], remedy: str) -> Finding:
    try:
        return Finding(name=name, status="ok", detail=action())
    except Exception as error:
        return Finding(name=name, status="missing", detail=str(error).strip().partition("\n")[0][:200], remedy=remedy)


def _class_of(device: str) -> str:
    return open_device(device).describe().name


def _cpp() -> str:
    threads = torch.zeros(1, dtype=torch.int32)
    cpp(CPP_SOURCE).threads(threads)
    return f"{open_device('cpu').describe().versions['c++']}; OpenMP runs {int(threads)} threads"


def _sycl() -> str:
    if not (versions := dpcpp.versions("cpu") or dpcpp.versions("gpu")):
        raise LookupError("no icpx, or sycl-ls lists no device")
    return versions["sycl"]


def _nvrtc() -> str:
    nvrtc.compile_for(CUDA_SOURCE, torch.cuda.get_device_capability() if torch.cuda.is_available() else (8, 0))
    return "compiles CUDA C++"


if __name__ == "__main__":
    print(FINDINGS.dump_json(list(findings())).decode())
