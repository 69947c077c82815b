import contextlib
import ctypes
import functools
import mmap
import os
import platform
import subprocess
from pathlib import Path
from time import perf_counter  # Bound now, before any kernel can replace it in its module.

import torch

from kernelgrove import Hardware
from kernelgrove.kernel import Language
from kernelgrove.runtime import dpcpp, host
from workers import resources
from workers.devices.device import SharedMemory, anonymous_file, slug

VECTOR_FEATURES = ("avx", "fma", "f16c", "amx", "asimd", "sve", "bf16", "i8mm")
M_TRIM_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -4, -8
MAX_FLUSH_BYTES = 256 << 20


class Cpu:
    torch_device = torch.device("cpu")
    queued = staged = False

    def __init__(self) -> None:
        # Freed memory is kept, as by a GPU's allocator. Otherwise page faults on each new output swamp a kernel's time.
        self._libc = ctypes.CDLL(None)
        with contextlib.suppress(AttributeError):
            for option, value in ((M_MMAP_MAX, 0), (M_ARENA_MAX, 1), (M_TRIM_THRESHOLD, 2**31 - 1)):
                self._libc.mallopt(option, value)
        self._cores = resources.core_numbers()
        self._caches = _cache_sizes()
        limit = int(os.environ.get("TEST_FLUSH_BYTES", MAX_FLUSH_BYTES))
        self.cache_bytes = min(max(self._caches.values(), default=32 << 20), limit)

    def describe(self) -> Hardware:
        info = _cpu_info()
        model = info.get("model name") or platform.processor() or platform.machine()
        features = [
            flag for flag in info.get("flags", info.get("Features", "")).split() if flag.startswith(VECTOR_FEATURES)
        ]
        threads = torch.get_num_threads()
        versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
        if compiler := host.compiler():
            said = subprocess.run([compiler, "--version"], capture_output=True, text=True).stdout
            versions["c++"] = said.partition("\n")[0]
        versions |= dpcpp.versions("cpu")
        languages: dict[Language, str] = {"cpp": "c++", "sycl": "sycl"}
        return Hardware(
            name=f"cpu-{slug(model)}-{torch.backends.cpu.get_cpu_capability().lower()}-{threads}t".replace(" ", ""),
            device="cpu",
            languages=tuple(language for language, tool in languages.items() if tool in versions),
            facts={
                "processor": f"{model} ({platform.machine()})",
                "OpenMP threads": f"{threads}, on {resources.cores()} logical cores",
                "vector instructions": " ".join(features) or "unknown",
                "caches": ", ".join(f"{level} {size >> 10} KiB" for level, size in self._caches.items()) or "unknown",
            },
            versions=versions,
        )

    def free_bytes(self) -> int:
        return resources.free_memory()

    def share(self, size: int) -> SharedMemory:
        return self.open_shared(anonymous_file(size), size)

    def open_shared(self, descriptor: int, size: int) -> SharedMemory:
        data = torch.frombuffer(mmap.mmap(descriptor, size), dtype=torch.uint8)
        return SharedMemory(data, descriptor, lambda: os.close(descriptor))

    def synchronize(self) -> None:
        """Calls return when their work is done."""

    @functools.cached_property
    def _sweep(self) -> torch.Tensor:
        return torch.ones(self.cache_bytes // 4)

    def flush_cache(self) -> None:
        self._sweep.sum()

    def trim(self) -> None:
        with contextlib.suppress(AttributeError):
            self._libc.malloc_trim(0)

    def hold(self, gate: mmap.mmap, ticket: int) -> None:
        """There is no queue: the judge asks for a call only once its inputs are there."""

    def head_start(self, milliseconds: float) -> None:
        """Wake the threads, each on a core of its own, as they would be in a running model.

        Left to itself the scheduler often wakes two on one core, which triples a short kernel's time. They are
        released again at once, since any thread that the kernel starts would inherit the narrow affinity.
        """
        if not hasattr(os, "sched_setaffinity") or torch.get_num_threads() == 1:
            return
        threads = sorted(map(int, os.listdir("/proc/self/task")))
        with contextlib.suppress(OSError):  # A thread may just have ended.
            for thread, core in zip(threads, self._cores, strict=False):
                os.sched_setaffinity(thread, {core})
        self._enough_for_all_threads.zero_()
        for thread in threads:
            with contextlib.suppress(OSError):
                os.sched_setaffinity(thread, self._cores)

    @functools.cached_property
    def _enough_for_all_threads(self) -> torch.Tensor:
        return torch.empty(torch.get_num_threads() << 15, dtype=torch.uint8)

    def mark(self, every_stream: bool = False) -> float:
        return perf_counter()

    def elapsed_ms(self, start: float, end: float) -> float:
        return 1e3 * (end - start)


def _cpu_info() -> dict[str, str]:
    with contextlib.suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
        return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return {}


def _cache_sizes() -> dict[str, int]:
    sizes = {}
    for cache in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
        with contextlib.suppress(OSError, ValueError):
            if (cache / "type").read_text().strip() != "Instruction":
                sizes[f"L{(cache / 'level').read_text().strip()}"] = (
                    int((cache / "size").read_text().strip("K\n")) << 10
                )
    return sizes
