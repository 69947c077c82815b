"""Reads a cell from Triton's own GPU dialect, for cards that have no PTX."""

import math
import re

from kernelgrove.verdict import Cell
from workers.languages.launch import level
from workers.languages.ptx import TILE_BYTES


def cell(text: str, shared_bytes: int, blocks: int, multiprocessors: int) -> Cell:
    # Locations hold the source's names, and newer versions name values after its variables.
    code = re.sub(r'loc\(.*|"[^"\n]*"(?!\()|[%@][\w.$]+', "", text)

    def has(pattern: str) -> bool:
        return re.search(pattern, code) is not None

    widths = [math.prod(map(int, sizes.split(","))) for sizes in re.findall(r"sizePerThread = \[([\d, ]+)\]", code)]
    loops = len(re.findall(r"^ {4}\S.*\bscf\.(?:for|while)\b|^ {4}scf\.(?:for|while)\b", code, re.MULTILINE))
    return Cell(
        memory=level(
            max(widths, default=1) > 1 or has(r"cacheModifier|evictionPolicy"),
            shared_bytes >= TILE_BYTES,
            has(r"async_copy|load_to_local|\.prefetch"),
        ),
        algorithm=level(True, loops == 1, has(r"\btt\.dot")),
        parallelism=level(
            has(r"\btt\.(?:reduce|scan)\b"),
            has(r"atomic_(?:rmw|cas)"),
            loops and blocks % multiprocessors == 0 and blocks <= 16 * multiprocessors,
        ),
    )
