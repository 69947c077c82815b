import contextlib
import math
from typing import Any

import torch

from kernelgrove.runtime.nvrtc import Function, checked
from kernelgrove.verdict import Cell, Launch
from workers.languages import ptx
from workers.languages.launch import Span, replaced


def watch(span: Span) -> contextlib.AbstractContextManager[None]:
    launch = Function.launch

    def watched(function: Function, grid: tuple[int, ...], block: tuple[int, ...], shared: int, values: Any) -> None:
        with span(lambda: _describe(function, math.prod(grid), math.prod(block), shared)):
            launch(function, grid, block, shared, values)

    return replaced(Function, "launch", watched)


def _describe(function: Function, blocks: int, threads: int, dynamic_shared: int) -> tuple[Launch, Cell]:
    from cuda.bindings import driver

    def attribute(name: str) -> int:
        key = getattr(driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        return int(checked(driver.cuFuncGetAttribute(key, function.handle)))

    shared = attribute("SHARED_SIZE_BYTES") + dynamic_shared
    launch = Launch(
        name=function.signature.name[:200],
        custom=True,
        time_ms=0,
        blocks=blocks,
        threads=threads,
        registers=attribute("NUM_REGS"),
        spill_bytes=attribute("LOCAL_SIZE_BYTES"),
        shared_bytes=shared,
    )
    return launch, ptx.cell(function.ptx, shared, blocks, torch.cuda.get_device_properties().multi_processor_count)
