"""SYCL's launches, and their cell, from the SPIR-V in the library that was built."""

import contextlib
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from kernelgrove.runtime.dpcpp import Program
from kernelgrove.verdict import Cell, Launch
from workers.languages.launch import Span, level, replaced

MAGIC, HEADER_WORDS = struct.pack("<I", 0x07230203), 5
# Opcodes and operands, from the SPIR-V specification.
EXTENDED, ENTRY_POINT, CAPABILITY, VECTOR_TYPE, POINTER_TYPE, FUNCTION, FUNCTION_END = 12, 15, 17, 23, 32, 54, 56
LOAD, LABEL, BRANCH, BRANCH_IF, BARRIER, ASYNC_COPY = 61, 248, 249, 250, 224, 259
GROUP = {*range(261, 272), *range(333, 367), *range(5571, 5575)}
ATOMIC = {*range(229, 243), 5614, 5615, 6035}
MATRIX_PRODUCT = {4459, 6122}
WORKGROUP_STORAGE, PREFETCH, VECTOR_ACCESS = 4, 176, range(171, 176)
Instruction = tuple[int, Sequence[int]]


def watch(span: Span) -> contextlib.AbstractContextManager[None]:
    launch = Program._launch

    def watched(program: Program, name: str, *rest: Any) -> None:
        with span(lambda: (Launch(name=name[:200], custom=True, time_ms=0), cell(program._image))):
            launch(program, name, *rest)

    return replaced(Program, "_launch", watched)


def cell(image: bytes) -> Cell:
    # The compiler adds modules of library functions, which have no entry point.
    code = [step for module in _modules(image) if any(opcode == ENTRY_POINT for opcode, _ in module) for step in module]
    opcodes = {opcode for opcode, _ in code}
    extended = {operands[3] for opcode, operands in code if opcode == EXTENDED}
    # Vectors of three are the indices of work items.
    vectors = {operands[0] for opcode, operands in code if opcode == VECTOR_TYPE and operands[2] != 3}
    fused = sum(opcode == ENTRY_POINT for opcode, _ in code) == 1
    return Cell(
        memory=level(
            extended.intersection(VECTOR_ACCESS) or any(op == LOAD and operands[0] in vectors for op, operands in code),
            any(opcode == POINTER_TYPE and operands[1] == WORKGROUP_STORAGE for opcode, operands in code),
            ASYNC_COPY in opcodes or PREFETCH in extended,
        ),
        algorithm=level(fused, fused and _loops(code) == 1, opcodes & MATRIX_PRODUCT),
        parallelism=level(BARRIER in opcodes or opcodes & GROUP, opcodes & ATOMIC),
    )


def _modules(image: bytes) -> Iterator[list[Instruction]]:
    start = 0
    while (start := image.find(MAGIC, start) + 1) > 0:
        rest = memoryview(image)[start - 1 :]
        words, at = rest[: len(rest) // 4 * 4].cast("I"), HEADER_WORDS
        module: list[Instruction] = []
        while at < len(words) and (length := words[at] >> 16):
            opcode = words[at] & 0xFFFF
            # A module does not give its length: it ends with its last function.
            if (not module and opcode != CAPABILITY) or (
                module and module[-1][0] == FUNCTION_END and opcode != FUNCTION
            ):
                break
            module.append((opcode, words[at + 1 : at + length].tolist()))
            at += length
        yield module


def _loops(code: Sequence[Instruction]) -> int:
    """Blocks to which a later one branches back."""
    seen: set[int] = set()
    heads: set[int] = set()
    for opcode, operands in code:
        if opcode == LABEL:
            seen.add(operands[0])
        elif opcode in (BRANCH, BRANCH_IF):
            heads |= seen.intersection(operands[:1] if opcode == BRANCH else operands[1:3])
    return len(heads)
