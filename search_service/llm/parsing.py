"""Reads a kernel from a reply: a whole file, or search-and-replace edits of its parent."""

import difflib
import re
import textwrap

from kernelgrove import Kernel
from kernelgrove.text import MAX_TEXT_BYTES

_START, _MIDDLE, _END = (
    re.compile(pattern) for pattern in (r"\s*<{5,} ?SEARCH\s*", r"\s*={5,}\s*", r"\s*>{5,} ?REPLACE\s*")
)
_FENCE = re.compile(r"( *)(`{3,}|~{3,})[ \t]*([\w+.:/ =-]*)")
_MODEL_NEW = re.compile(r"^(class\s+ModelNew\b|ModelNew\s*=)", re.MULTILINE)


class Unusable(Exception):
    """The reply holds no kernel. The message is written for the model that sent it."""


def read_kernel(reply: str, parent: str | None, cut_off: bool = False) -> Kernel:
    if len(reply) > MAX_TEXT_BYTES:
        raise Unusable("the reply is over the limit of 1 MiB")
    text = reply.rpartition("</think>")[2]
    if not text.strip():
        raise Unusable("the reply was cut off before it said anything" if cut_off else "the reply was empty")
    lines = text.split("\n")
    blocks, unclosed = _code_blocks(lines)
    files = [(end, block) for end, block in blocks if _MODEL_NEW.search(block) and not _has_edits(block.split("\n"))]
    # The last whole file counts, with any edits that come after it.
    end, source = files[-1] if files else (0, parent)
    edited = _has_edits(lines[end:])
    if cut_off and (unclosed or edited or not files):
        raise Unusable("the reply was cut off by the length limit: reason less, and send shorter code or edits")
    if edited:
        if source is None:
            raise Unusable("the reply holds edits, but there is no parent to apply them to: send a whole file")
        return Kernel(source=_apply(source, _edits(lines[end:])))
    if files and source:
        return Kernel(source=source)
    if _MODEL_NEW.search(text) and not Kernel(source=text).fault:
        return Kernel(source=text)
    raise Unusable("the reply holds neither a code block that defines `ModelNew` nor SEARCH/REPLACE edits")


def summary(reply: str) -> str:
    """The reply's own first words on its idea."""
    prose = re.split(r"```|~~~|<{5,}", reply.rpartition("</think>")[2], maxsplit=1)[0]
    return textwrap.shorten(prose[:2000], 300, placeholder=" ...")


def _has_edits(lines: list[str]) -> bool:
    return any(map(_START.fullmatch, lines))


def _code_blocks(lines: list[str]) -> tuple[list[tuple[int, str]], bool]:
    """Each block with the line after its end, and whether the last was left open."""
    blocks, opened, start = [], None, 0
    for number, line in enumerate(lines):
        fence = _FENCE.fullmatch(line.rstrip())
        if fence and opened is None:
            opened, start = fence, number + 1
        elif (
            fence and opened and fence[2].startswith(opened[2]) and not fence[3] and len(fence[1]) < len(opened[1]) + 4
        ):
            blocks.append((number + 1, textwrap.dedent("\n".join(lines[start:number])) + "\n"))
            opened = None
    if opened:
        blocks.append((len(lines), textwrap.dedent("\n".join(lines[start:])).rstrip() + "\n"))
    return blocks, opened is not None


def _edits(lines: list[str]) -> list[tuple[list[str], list[str]]]:
    edits: list[tuple[list[str], list[str]]] = []
    side: int | None = None
    for line in lines:
        if _START.fullmatch(line) and side is None:
            edits.append(([], []))
            side = 0
        elif _MIDDLE.fullmatch(line) and side == 0:
            side = 1
        elif _END.fullmatch(line) and side == 1:
            side = None
        elif side is not None and (_START.fullmatch(line) or _END.fullmatch(line)):
            break
        elif side is not None:
            edits[-1][side].append(line)
    if side is not None:
        raise Unusable(f"edit {len(edits)} lacks its `=======` or its `>>>>>>> REPLACE` line")
    return edits


def _apply(source: str, edits: list[tuple[list[str], list[str]]]) -> str:
    """All the edits, or none."""
    before = source
    for number, (search, replacement) in enumerate(edits, 1):
        wanted, lines = "\n".join(search), source.split("\n")
        if not wanted.strip():
            raise Unusable(f"edit {number} has an empty SEARCH part")
        bare, bare_search = [line.rstrip() for line in lines], [line.rstrip() for line in search]
        places = [start for start in range(len(lines)) if bare[start : start + len(search)] == bare_search]
        count = len(places) or source.count(wanted)
        if count > 1:
            raise Unusable(
                f"edit {number} does not apply: its SEARCH text occurs {count} times; add lines to tell them apart"
            )
        if not count:
            absent = next((line for line in bare_search if line not in bare), None)
            near = difflib.get_close_matches(absent[:500], bare, n=1) if absent else []
            detail = (
                f"the parent has no line {absent[:200]!r}"
                if absent
                else "its lines are not in that order in the parent"
            )
            raise Unusable(
                f"edit {number} does not apply: {detail}" + (f"; the nearest is {near[0]!r}" if near else "")
            )
        if places:
            source = "\n".join([*lines[: places[0]], *replacement, *lines[places[0] + len(search) :]])
        else:
            source = source.replace(wanted, "\n".join(replacement))
    if source == before:
        raise Unusable("the edits change nothing")
    return source
