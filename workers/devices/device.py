import mmap
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch

from kernelgrove import Hardware


@dataclass(frozen=True)
class SharedMemory:
    data: torch.Tensor
    """Bytes on the device."""
    descriptor: int
    release: Callable[[], None]
    host: torch.Tensor | None = None
    """If set, only this is shared, and `data` is the process's own copy of it."""

    def publish(self, part: torch.Tensor) -> None:
        """Let the other process see this slice of `data`."""
        if self.host is not None:
            self.host.narrow(0, part.storage_offset(), len(part)).copy_(part)

    def refresh(self, part: torch.Tensor) -> None:
        if self.host is not None:
            part.copy_(self.host.narrow(0, part.storage_offset(), len(part)))


class Device(Protocol):
    torch_device: torch.device
    queued: bool
    """Whether calls return before their work is done, as on a GPU."""
    staged: bool
    """Whether tensors pass between processes through the host. Such a GPU has no gate."""
    cache_bytes: int

    def describe(self) -> Hardware: ...

    def free_bytes(self) -> int: ...

    def share(self, size: int) -> SharedMemory:
        """New memory that another process can open by its descriptor."""

    def open_shared(self, descriptor: int, size: int) -> SharedMemory: ...

    def synchronize(self) -> None: ...

    def flush_cache(self) -> None: ...

    def trim(self) -> None:
        """Give cached memory back, for other processes, and wait until that no longer slows the device."""

    def hold(self, gate: mmap.mmap, ticket: int) -> None:
        """Keep the work that is queued from now on from starting until `gate` holds `ticket`."""

    def head_start(self, milliseconds: float) -> None:
        """Keep the device busy for a while, so that it is awake and the host runs ahead of it."""

    def mark(self, every_stream: bool = False) -> Any:
        """The moment at which the work queued so far is done."""

    def elapsed_ms(self, start: Any, end: Any) -> float: ...


def anonymous_file(size: int) -> int:
    if hasattr(os, "memfd_create"):
        import fcntl

        descriptor = os.memfd_create("kernelgrove", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        os.ftruncate(descriptor, size)
        # A runner that could shrink the file would crash the judge on its next read.
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL)
        return descriptor
    with tempfile.TemporaryFile() as file:
        file.truncate(size)
        return os.dup(file.fileno())


def slug(name: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)|@.*", "", name.lower())))
