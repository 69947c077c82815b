"""What the archive hands out."""

from typing import Literal

from kernelgrove import Kernel, Verdict
from kernelgrove.kernel import Value
from kernelgrove.record import Record

Stage = Literal["screen", "confirm"]
Placement = Literal["new cell", "improved", "not better", "failed"]


class Entry(Record):
    """A kernel in a search, with its latest verdict."""

    id: int
    kernel: Kernel
    emitter: str
    parent_id: int | None
    verdict: Verdict | None

    @property
    def time_ms(self) -> float:
        return (self.verdict.time_ms if self.verdict else None) or float("inf")


class Trial(Record):
    """One variant of a family."""

    id: int
    values: dict[str, Value]
    judged: bool
    time_ms: float | None


class Reply(Record):
    model: str
    text: str
    cut_off: bool = False
    input_tokens: int
    output_tokens: int
    estimated: bool
    """The endpoint gave no usage, so the tokens were guessed from the text's length."""
    cost: float | None = None


class Question(Record):
    """A prompt before it is stored."""

    kind: Literal["mutate", "repair"]
    parent_id: int | None
    """The kernel that edits in the reply apply to."""
    follows_id: int | None = None
    """The prompt whose failed reply this one sends back."""
    attempt: int = 0
    text: str


class Prompt(Question):
    id: int
    number: int
    reply: str | None
    cut_off: bool
    kernel_id: int | None
    fault: str | None
    """Why the reply gave no new kernel."""

    @property
    def settled(self) -> bool:
        return self.kernel_id is not None or self.fault is not None
