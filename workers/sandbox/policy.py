"""What a confined process may see: the system, Python, the compilers, and its own folder."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import kernelgrove
import workers

SYSTEM = (
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/sys",
    "/nix/store",
    "/opt/rocm",
    "/opt/nvidia",
    "/opt/intel",
)
SYSTEM_SETTINGS = ("ld.so.cache", "ld.so.conf", "ld.so.conf.d", "alternatives", "localtime", "os-release", "OpenCL")
PLAIN_DEVICES = ("null", "zero", "full", "random", "urandom")
GPU_DEVICES = ("nvidia*", "dxg", "kfd", "dri/renderD*")
TOOLS = ("cc", "c++", "gcc", "g++", "nvcc", "ninja", "ncu", "compute-sanitizer", "icpx", "sycl-ls")

# Only these variables reach the judge, and through it the runners. Keys and tokens are not among them.
PASSED_VARIABLES = (
    *("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "PYTHONPATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX"),
    *("CC", "CXX", "OMP_NUM_THREADS", "OPENBLAS_CORETYPE", "SDKROOT", "TEST_FLUSH_BYTES"),
    *("CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "TRITON_LIBCUDA_PATH"),
    *("ROCM_PATH", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"),
    *("ZE_AFFINITY_MASK", "ZE_FLAT_DEVICE_HIERARCHY", "ONEAPI_DEVICE_SELECTOR", "OCL_ICD_FILENAMES", "OCL_ICD_VENDORS"),
)


@dataclass(frozen=True)
class Policy:
    folder: Path
    """The process's own: its working directory, home and temporary folder."""
    memory_bytes: int
    readable: tuple[Path, ...] = ()
    writable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()
    """Kept from view even where they lie inside a readable path."""
    devices: tuple[Path, ...] = ()
    local_sockets: bool = False
    """Allow sockets within its own network namespace, which NVIDIA's tools need. Ignored without one."""


def clean_environment(environment: Mapping[str, str]) -> dict[str, str]:
    passed = {name: environment[name] for name in PASSED_VARIABLES if name in environment}
    # An environment that was never activated still has to find its own tools, such as ninja.
    passed["PATH"] = os.pathsep.join([passed.get("PATH", os.defpath), str(Path(sys.executable).parent)])
    # Intel's SYCL runtime needs its compiler's own C++ library, which has to be found before torch loads the system's.
    if (sycl := shutil.which("icpx", path=passed["PATH"])) and (prefix := Path(sycl).resolve().parents[1]) != Path(
        "/usr"
    ):
        passed["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [passed.get("LD_LIBRARY_PATH"), str(prefix / "lib")]))
    return {**passed, "USER": "kernelgrove", "LANG": "C.UTF-8", "PYTHONUTF8": "1"}


def device_nodes(gpu: bool) -> tuple[Path, ...]:
    patterns = PLAIN_DEVICES + (GPU_DEVICES if gpu else ())
    return tuple(node for pattern in patterns for node in Path("/dev").glob(pattern))


def installation(private: Iterable[Path]) -> tuple[Path, ...]:
    """The paths that Python and the compilers need, less any that would open up a `private` folder whole."""
    essential = [Path(path) for path in (*SYSTEM, sys.prefix, sys.base_prefix)]
    essential += [Path("/etc", name) for name in SYSTEM_SETTINGS]
    # Our packages, not their parent: in a checkout that is the user's working folder.
    essential += [Path(package.__path__[0]) for package in (kernelgrove, workers)]

    found = [Path(entry) for entry in sys.path if entry and any(Path(entry).glob("*.dist-info"))]
    for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "CUDA_HOME", "CUDA_PATH", "PYTHONPYCACHEPREFIX"):
        found += [Path(entry) for entry in os.environ.get(name, "").split(os.pathsep) if os.path.isabs(entry)]
    for tool in (*TOOLS, os.environ.get("CC"), os.environ.get("CXX")):
        if tool and (program := shutil.which(tool)):
            for place in (Path(program).absolute(), Path(program).resolve()):
                found.append(place)
                if place.parent.name == "bin":
                    found.append(place.parent.parent)
    closed = [*private, Path(tempfile.gettempdir())]
    found = [path for path in found if not any(folder.is_relative_to(path) for folder in closed)]

    return tuple(sorted({form for path in essential + found if path.exists() for form in (path, path.resolve())}))
