"""Reads a cell from the PTX of one launch. Names and comments never reach these instructions."""

import re

from kernelgrove.verdict import Cell
from workers.languages.launch import level

TILE_BYTES = 2048
"""Less shared memory than this only carries partial sums between warps."""


def cell(ptx: str, shared_bytes: int, blocks: int, multiprocessors: int) -> Cell:
    code = re.sub(r"//[^\n]*|^\s*\.(loc|file|section|b8)\b[^\n]*", "", ptx, flags=re.MULTILINE)
    words = " ".join(word for word in set(code.split()) if "." in word)  # The device waits while this runs.

    def has(pattern: str) -> bool:
        return re.search(rf"(?<![\w$.])(?:{pattern})", words) is not None

    loops = _loops_that_load(code)
    return Cell(
        memory=level(
            has(r"(?:ld|st)\.global\S*\.(?:v[248]|cs|cg|L[12]::\w+)\b"),
            shared_bytes >= TILE_BYTES,
            has(r"cp\.async\."),
        ),
        algorithm=level(True, loops == 1, has(r"(?:mma|wgmma|wmma|tcgen05)\.")),
        parallelism=level(
            has(r"(?:shfl|bar|barrier|redux)\."),
            has(r"(?:atom|red)\.(?!shared)|barrier\.cluster"),
            has(r"setmaxnreg\.") or (loops and blocks % multiprocessors == 0 and blocks <= 16 * multiprocessors),
        ),
    )


def _loops_that_load(code: str) -> int:
    """Outermost loops that read global memory: each is one pass over some data."""
    labels = {match[1]: match.start() for match in re.finditer(r"^\s*([\w$]+):", code, re.MULTILINE)}
    jumps = [(labels.get(match[1], len(code)), match.start()) for match in re.finditer(r"\bbra\S*\s+([\w$]+);", code)]
    count = reach = 0
    for start, end in sorted(jumps):
        if start < end and re.search(r"ld\.global|cp\.async", code[start:end]):
            count += start >= reach
            reach = max(reach, end)
    return count
