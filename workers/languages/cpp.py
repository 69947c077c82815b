"""Native code that a kernel built for itself: through `kernelgrove.runtime`, ctypes or `load_inline`."""

import contextlib
import ctypes
import itertools
import re
import sys
from collections.abc import Iterator
from typing import Any

import kernelgrove.runtime  # noqa: F401  Its own types of function are watched by their languages.
from kernelgrove import c_source
from kernelgrove.verdict import Cell, Launch
from workers.languages.launch import Span, level, replaced

TILE_BYTES = 2048
_POINTER: Any = ctypes._CFuncPtr  # type: ignore[attr-defined]


@contextlib.contextmanager
def watch(span: Span) -> Iterator[None]:
    def watched(function: Any, *arguments: Any) -> Any:
        with span(lambda: _describe(getattr(function, "__name__", "native function"), getattr(function, "code", None))):
            return _POINTER.__call__(function, *arguments)

    with contextlib.ExitStack() as stack:
        # ctypes makes a subclass for each library and prototype; their base class cannot be changed.
        for kind in _POINTER.__subclasses__():
            if kind not in _PRELOADED:
                stack.enter_context(replaced(kind, "__call__", watched))
        stack.enter_context(_watch_extensions(span))
        yield


_PRELOADED = frozenset(_POINTER.__subclasses__())


@contextlib.contextmanager
def _watch_extensions(span: Span) -> Iterator[None]:
    """Only a profile hook sees calls into what `load_inline` built, so one is set only if it built something."""
    builder = sys.modules.get("torch.utils.cpp_extension")
    if not (built := set(builder.JIT_EXTENSION_VERSIONER.entries) if builder else None):
        yield
        return
    open_spans: list[contextlib.AbstractContextManager[None]] = []

    def hook(frame: Any, event: str, function: Any) -> None:
        if event.startswith("c_") and re.sub(r"_v\d+$", "", str(getattr(function, "__module__", ""))) in built:
            if event == "c_call":
                open_spans.append(span(lambda: _describe(function.__name__, None)))
                open_spans[-1].__enter__()
            elif open_spans:
                open_spans.pop().__exit__(None, None, None)

    sys.setprofile(hook)
    try:
        yield
    finally:
        sys.setprofile(None)


def _describe(name: str, code: tuple[str, str] | None) -> tuple[Launch, Cell]:
    return Launch(name=name[:200], custom=True, time_ms=0), cell(*code) if code else Cell(0, 1, 0)


def cell(source: str, assembly: str) -> Cell:
    """From the instructions and OpenMP calls in the assembly, and the shape of the loops in the source."""
    mnemonics = " ".join(set(re.findall(r"^\t([a-z]\w+)", assembly, re.MULTILINE)))
    calls = " ".join(set(re.findall(r"\b(?:GOMP|__kmpc)_\w+", assembly)))
    frames = [int(size) for size in re.findall(r"\bsubq?\s+(?:\$|sp, sp, #)(\d+)(?:, %rsp)?$", assembly, re.MULTILINE)]
    code = c_source.without_comments(source)
    return Cell(
        memory=level(
            re.search(r"%[yz]mm\d|\bv\d+\.\d+[bhsd]\b", assembly) or "movnt" in mnemonics,
            max(frames, default=0) >= TILE_BYTES,
            re.search(r"prefetch|prfm", mnemonics),
        ),
        algorithm=level(
            True, _innermost_loops(code) == 1, re.search(r"tdp|vdpbf16|vpdp|mmla|bfdot|[su]dot", mnemonics)
        ),
        parallelism=level(
            calls,
            re.search(r"barrier|atomic|critical", calls)
            or re.search(r"#\s*pragma\s+omp\b(?!\s+simd).*\breduction\b", code),
            re.search(r"dynamic|guided|task|sections|dispatch", calls),
        ),
    )


def _innermost_loops(code: str) -> int:
    """Loops with no loop inside: each is one pass over some data."""
    depths, depth = [], 0
    for token in re.findall(r"[{}]|\b(?:for|while)\s*\(", re.sub(r"#[^\n]*", "", code)):
        if token in "{}":
            depth += 1 if token == "{" else -1
        else:
            depths.append(depth)
    return sum(following <= this for this, following in itertools.pairwise([*depths, -1]))
