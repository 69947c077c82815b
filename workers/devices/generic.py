"""Any GPU that torch and Triton drive, with nothing but torch's own interface: AMD's and Intel's."""

import functools
import importlib
import mmap
import os
import platform
from typing import Any

import torch

from kernelgrove import Hardware
from kernelgrove.kernel import Language
from kernelgrove.runtime import dpcpp
from workers.devices.detection import MAKERS
from workers.devices.device import SharedMemory, anonymous_file, slug

CACHE_BYTES = 256 << 20
"""torch does not report the last cache of an AMD card, which is as large as this."""
BUSY_SIDE = 2048
PRODUCTS_PER_MS = 3


class GenericGpu:
    queued = staged = True

    def __init__(self, name: str) -> None:
        self._kind, _, index = name.partition(":")
        self._runtime: Any = torch.xpu if self._kind == "xpu" else torch.cuda
        self.torch_device = torch.device("xpu" if self._kind == "xpu" else "cuda", int(index))
        self._runtime.set_device(self.torch_device)
        self.cache_bytes = CACHE_BYTES

    def describe(self) -> Hardware:
        return describe(self._kind, self._runtime.get_device_properties(self.torch_device), str(self.torch_device))

    def free_bytes(self) -> int:
        runtime = self._runtime
        return int(runtime.mem_get_info()[0] + runtime.memory_reserved() - runtime.memory_allocated())

    def share(self, size: int) -> SharedMemory:
        return self.open_shared(anonymous_file(size), size)

    def open_shared(self, descriptor: int, size: int) -> SharedMemory:
        """torch cannot share a GPU's memory alone, so each process has a copy, and the host's carries the changes."""
        host = torch.frombuffer(mmap.mmap(descriptor, size), dtype=torch.uint8)
        own = torch.zeros(size, dtype=torch.uint8, device=self.torch_device)
        return SharedMemory(own, descriptor, lambda: os.close(descriptor), host)

    def synchronize(self) -> None:
        self._runtime.synchronize()

    @functools.cached_property
    def _sweep(self) -> torch.Tensor:
        return torch.empty(2 * self.cache_bytes, dtype=torch.uint8, device=self.torch_device)

    def flush_cache(self) -> None:
        self._sweep.zero_()

    def trim(self) -> None:
        self._runtime.empty_cache()

    def hold(self, gate: mmap.mmap, ticket: int) -> None:
        """There is no gate: the judge asks for a call only once its inputs are there."""

    @functools.cached_property
    def _busy(self) -> torch.Tensor:
        return torch.zeros(2, BUSY_SIDE, BUSY_SIDE, device=self.torch_device)

    def head_start(self, milliseconds: float) -> None:
        """A fixed amount of work, so that it is the same in every runner. Zeros draw little power."""
        for _ in range(round(PRODUCTS_PER_MS * milliseconds)):
            torch.mm(self._busy[0], self._busy[0], out=self._busy[1])

    def mark(self, every_stream: bool = False) -> Any:
        if every_stream:
            self.synchronize()
        event = self._runtime.Event(enable_timing=True)
        event.record()
        return event

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end))


def describe(kind: str, card: Any, device: str) -> Hardware:
    """`card` is torch's record of its properties."""
    maker = MAKERS.get(kind, "NVIDIA").lower()
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    versions["triton"] = importlib.import_module("triton").__version__
    facts = {"GPU": card.name, "compute units": str(compute_units(card))}
    languages: tuple[Language, ...] = ("triton",)
    name = f"{maker}-{slug(card.name).removeprefix(f'{maker}-')}"
    if kind == "rocm":
        # Several of AMD's cards give only "Radeon Graphics" as their name.
        architecture = slug(card.gcnArchName.partition(":")[0])
        name, versions["rocm"] = f"{name}-{architecture}", str(torch.version.hip)
        facts |= {"architecture": architecture, "threads in a warp": str(card.warp_size)}
    elif kind == "xpu":
        versions |= {"driver": card.driver_version, **dpcpp.versions("gpu")}
        facts["sub-group sizes"] = ", ".join(map(str, card.sub_group_sizes))
        languages += ("sycl",) if "sycl" in versions else ()
    else:
        name += "-generic"
    return Hardware(name=name, device=device, languages=languages, facts=facts, versions=versions)


def compute_units(card: Any) -> int:
    return int(getattr(card, "multi_processor_count", None) or card.gpu_subslice_count)
