"""What the archive hands out."""

from typing import Literal, NamedTuple

from kernelgrove import Budget, Kernel, Problem, Verdict
from kernelgrove.forecast import Decision, Forecast
from kernelgrove.kernel import Language, Value
from kernelgrove.record import Record
from kernelgrove.search import SearchSpec, State
from kernelgrove.verdict import Baseline

Stage = Literal["screen", "confirm"]
Placement = Literal["new cell", "improved", "not better", "failed", "known"]
MODEL_WRITTEN = ("model", "repair")
ADDED = "added"
"""The emitter of a kernel that a caller gave to a search under way. It is judged even if the budget is spent."""


class StoredSearch(Record):
    id: str
    problem: Problem
    spec: SearchSpec
    priority: int


class StoredLane(Record):
    id: int
    search_id: str
    hardware: str
    languages: tuple[Language, ...] | None
    """None while `hardware` is only what was asked for, and no worker has fitted it."""
    budget: Budget
    state: State
    reason: str
    seconds: float


class CheckSpec(Record):
    source: str
    timeout: float
    baselines: tuple[Baseline, ...]
    inspect: bool


class StoredCheck(Record):
    problem: Problem
    spec: CheckSpec
    priority: int


class Entry(Record):
    """A kernel in a lane, with its latest verdict."""

    id: int
    kernel: Kernel
    emitter: str
    parent_id: int | None
    verdict: Verdict | None

    @property
    def time_ms(self) -> float:
        return (self.verdict.time_ms if self.verdict else None) or float("inf")


class Trial(NamedTuple):
    """One variant of a family."""

    values: dict[str, Value]
    judged: bool
    time_ms: float | None


class PastFamily(Record):
    problem: str
    hardware: str
    kernel: Kernel
    trials: tuple[Trial, ...]


class Held(Record):
    """A kernel that a surrogate has skipped, or has yet to decide on."""

    id: int
    family: str
    tuning: dict[str, Value]
    emitter: str
    parent_id: int | None
    decision: Decision | None
    forecast: Forecast | None
    prompt_id: int | None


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

    kind: Literal["mutate", "repair", "forecast"]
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
