import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

import torch

from kernelgrove.verdict import Cell, Launch
from workers.languages import ptx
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
        threads=32 * kernel.metadata.num_warps,
        registers=kernel.n_regs,
        spill_bytes=4 * kernel.n_spills,
        shared_bytes=kernel.metadata.shared,
    )
    multiprocessors = torch.cuda.get_device_properties().multi_processor_count
    return launch, ptx.cell(kernel.asm["ptx"], kernel.metadata.shared, blocks, multiprocessors)
