import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from kernelgrove.verdict import Cell, Launch

Describe = Callable[[], tuple[Launch, Cell]]
"""Reads a launch's resources and levels. It is called after the traced call, so that it costs that call no time."""
Span = Callable[[Describe], contextlib.AbstractContextManager[None]]
"""Times one launch."""
Watcher = Callable[[Span], contextlib.AbstractContextManager[None]]
"""Wraps each of a language's launches in a span, while it is entered."""

_ABSENT = object()


@contextlib.contextmanager
def replaced(owner: object, name: str, value: Any) -> Iterator[None]:
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


def level(*conditions: object) -> int:
    """The highest of the levels 1 to 3 whose condition holds, or 0."""
    return max((number for number, holds in enumerate(conditions, 1) if holds), default=0)
