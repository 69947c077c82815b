import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

import torch

from kernelgrove.verdict import Cell, Launch
from workers.devices.generic import compute_units
from workers.languages import ptx, ttgir
from workers.languages.launch import Span, replaced


@contextlib.contextmanager
def watch(span: Span) -> Iterator[None]:
    if (compiler := sys.modules.get("triton.compiler.compiler")) is None:
        yield
        return
    launcher_of = compiler.CompiledKernel.run.fget

    def watched_launcher(kernel: Any) -> Any:
        def launch(*arguments: Any) -> None:
            launcher = launcher_of(kernel)
            with span(lambda: _describe(kernel, math.prod(arguments[:3]))):
                launcher(*arguments)

        return launch

    with replaced(compiler.CompiledKernel, "run", property(watched_launcher)):
        yield


def _describe(kernel: Any, blocks: int) -> tuple[Launch, Cell]:
    launch = Launch(
        name=kernel.name[:200],
        custom=True,
        time_ms=0,
        blocks=blocks,
        threads=kernel.metadata.target.warp_size * kernel.metadata.num_warps,
        registers=kernel.n_regs,
        spill_bytes=4 * kernel.n_spills,
        shared_bytes=kernel.metadata.shared,
    )
    runtime: Any = torch.xpu if torch.version.xpu else torch.cuda
    read, code = (ptx.cell, "ptx") if "ptx" in kernel.asm else (ttgir.cell, "ttgir")
    return launch, read(
        kernel.asm[code], kernel.metadata.shared, blocks, compute_units(runtime.get_device_properties())
    )
