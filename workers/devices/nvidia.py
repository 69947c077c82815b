import ctypes
import functools
import importlib
import mmap
import os
import platform
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from cuda.bindings import driver

# Bound now, before any kernel can replace them in their module.
from cuda.bindings.driver import cuCtxSynchronize, cuEventElapsedTime, cuEventRecord, cuStreamWaitValue32

from kernelgrove import Hardware
from kernelgrove.runtime.nvrtc import checked
from workers.devices.device import SharedMemory, slug

BY_DESCRIPTOR = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
ON_DEVICE = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
PAGE_BYTES = 2 << 20
CYCLES_PER_MS = 2_000_000
MAX_MARKS = 1 << 14
CLEARED_BYTES_PER_SECOND = 300e9
"""An H200 is a tenth slower after memory is freed, for as long as clearing it at about 400 GB/s would take."""
MODULE_VERSION = Path("/sys/module/nvidia/version")


class Nvidia:
    queued, staged = True, False

    def __init__(self, name: str) -> None:
        self.torch_device = torch.device(name)
        torch.cuda.set_device(self.torch_device)
        torch.cuda.synchronize()
        self._properties = torch.cuda.get_device_properties(self.torch_device)
        self._context = checked(driver.cuCtxGetCurrent())
        self.cache_bytes = self._properties.L2_cache_size
        self._gate = 0
        self._events: dict[int, Any] = {}
        self._marks = 0

    def describe(self) -> Hardware:
        card = self._properties
        most_shared = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        shared = checked(driver.cuDeviceGetAttribute(most_shared, checked(driver.cuCtxGetDevice())))
        driver_version = checked(driver.cuDriverGetVersion())
        return Hardware(
            name="nvidia-" + slug(card.name).removeprefix("nvidia-"),
            device=str(self.torch_device),
            languages=("triton", "cuda"),
            facts={
                "GPU": f"{card.name}, compute capability {card.major}.{card.minor}",
                "multiprocessors": str(card.multi_processor_count),
                "L2 cache": f"{self.cache_bytes >> 20} MiB",
                "shared memory per block": f"{shared >> 10} KiB",
            },
            versions={
                "python": platform.python_version(),
                "torch": str(torch.__version__),
                "triton": importlib.import_module("triton").__version__,
                "cuda": str(torch.version.cuda),
                "cuda driver": f"{driver_version // 1000}.{driver_version % 1000 // 10}",
                **({"driver": MODULE_VERSION.read_text().strip()} if os.access(MODULE_VERSION, os.R_OK) else {}),
            },
        )

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    def share(self, size: int) -> SharedMemory:
        # Not a tensor from torch's allocator: its handle would expose the whole block around it.
        wanted = driver.CUmemAllocationProp()
        wanted.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        wanted.location.type, wanted.location.id = ON_DEVICE, self.torch_device.index
        wanted.requestedHandleTypes = BY_DESCRIPTOR
        result = driver.cuMemCreate(_whole_pages(size), wanted, 0)
        if result[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            self.trim()
            result = driver.cuMemCreate(_whole_pages(size), wanted, 0)
        handle = checked(result)
        return self._map(handle, int(checked(driver.cuMemExportToShareableHandle(handle, BY_DESCRIPTOR, 0))), size)

    def open_shared(self, descriptor: int, size: int) -> SharedMemory:
        return self._map(checked(driver.cuMemImportFromShareableHandle(descriptor, BY_DESCRIPTOR)), descriptor, size)

    def _map(self, handle: Any, descriptor: int, size: int) -> SharedMemory:
        mapped = _whole_pages(size)
        address = checked(driver.cuMemAddressReserve(mapped, 0, 0, 0))
        checked(driver.cuMemMap(address, mapped, 0, handle, 0))
        access = driver.CUmemAccessDesc()
        access.location.type, access.location.id = ON_DEVICE, self.torch_device.index
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        checked(driver.cuMemSetAccess(address, mapped, [access], 1))

        def release() -> None:
            self.synchronize()
            checked(driver.cuMemUnmap(address, mapped))
            checked(driver.cuMemAddressFree(address, mapped))
            checked(driver.cuMemRelease(handle))
            os.close(descriptor)

        layout = {"shape": (size,), "typestr": "|u1", "data": (int(address), False), "version": 3}
        data = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device=self.torch_device)
        return SharedMemory(data, descriptor, release)

    def synchronize(self) -> None:
        checked(cuCtxSynchronize())

    @functools.cached_property
    def _sweep(self) -> torch.Tensor:
        return torch.empty(2 * self.cache_bytes, dtype=torch.uint8, device=self.torch_device)

    def flush_cache(self) -> None:
        driver.cuCtxResetPersistingL2Cache()  # Unsupported, and needless, before Ampere.
        self._sweep.zero_()

    def trim(self) -> None:
        held = torch.cuda.memory_reserved()
        torch.cuda.empty_cache()
        time.sleep(max(held - torch.cuda.memory_reserved(), 0) / CLEARED_BYTES_PER_SECOND)

    def hold(self, gate: mmap.mmap, ticket: int) -> None:
        if not self._gate:
            address = ctypes.addressof(ctypes.c_char.from_buffer(gate))
            checked(driver.cuMemHostRegister(address, len(gate), driver.CU_MEMHOSTREGISTER_DEVICEMAP))
            self._gate = int(checked(driver.cuMemHostGetDevicePointer(address, 0)))
        checked(cuStreamWaitValue32(0, self._gate, ticket, 0))

    def head_start(self, milliseconds: float) -> None:
        torch.cuda._sleep(int(milliseconds * CYCLES_PER_MS))

    def mark(self, every_stream: bool = False) -> Any:
        self._marks = (self._marks + 1) % MAX_MARKS
        if self._marks not in self._events:
            self._events[self._marks] = checked(driver.cuEventCreate(0))
        event = self._events[self._marks]
        # Drivers before 12.5 cannot mark a whole context. There the judge's clock alone bounds other streams.
        if not (every_stream and self._marks_contexts and not int(driver.cuCtxRecordEvent(self._context, event)[0])):
            checked(cuEventRecord(event, 0))
        return event

    @functools.cached_property
    def _marks_contexts(self) -> bool:
        return bool(checked(driver.cuDriverGetVersion()) >= 12050)

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return float(checked(cuEventElapsedTime(start, end)))


def _whole_pages(size: int) -> int:
    return -(-size // PAGE_BYTES) * PAGE_BYTES
