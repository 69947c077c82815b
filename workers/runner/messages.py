"""What the judge and a runner say to each other."""

from typing import Annotated, Literal

from pydantic import Field

from kernelgrove.interface import Gradients
from kernelgrove.record import Record
from kernelgrove.runtime.nesting import Skeleton
from kernelgrove.verdict import Baseline, Cell, Launch
from workers.tensors import Layout

Milliseconds = Annotated[float, Field(ge=0)]
Role = Literal["kernel", "baseline", "toolchain", "inspector"]
"""Decides what a runner's sandbox lets it touch."""


class Spawn(Record):
    """To the fork server, with the runner's socket and its leash."""

    role: Role
    memory_bytes: int
    one_queue: bool = False
    """Let all streams share one hardware queue. Drivers then make a context 2.6 times as fast, one at a time."""


class Task(Record):
    """All that a runner knows of the problem, beyond its file."""

    device: str
    """As torch names it."""
    driver: str
    """As `open_device` does."""
    layout: Layout
    result: Skeleton
    seed: int
    training: bool
    precision: str | None
    loose_weights: tuple[str, ...]
    changing_weights: tuple[str, ...]
    """Those that the reference itself changes."""
    gradients: Gradients | None
    trained_weights: tuple[str, ...]
    tight_memory: bool


class Attach(Record):
    """With the descriptors of the arena and the gate."""

    kind: Literal["attach"] = "attach"
    task: Task


class Load(Record):
    kind: Literal["load"] = "load"
    what: Baseline | Literal["kernel", "idle", "rewritten"]
    """`idle` only clears its outputs: it measures what a round costs on the judge's clock."""
    source: str = ""


class Call(Record):
    kind: Literal["call"] = "call"
    arguments: tuple[Skeleton, ...]
    """One for each slot of the arena to use."""
    ticket: int | None = None
    """If given, queue the calls behind the gate."""
    guarded: bool = False
    first_slot: int = 0
    kept_results: int = 0
    """Hold on to this many, so that the allocator puts the next outputs elsewhere."""
    compiles: bool = False
    """Halt before and after each of Inductor's own timings, so that the judge can give it a turn."""


class Proceed(Record):
    """To a runner that has halted."""


class Trace(Record):
    kind: Literal["trace"] = "trace"
    arguments: Skeleton


class CheckWeights(Record):
    kind: Literal["weights"] = "weights"


class Settle(Record):
    """Asks for nothing. The reply tells that the runner has given back the memory of its last order."""

    kind: Literal["settle"] = "settle"


class ExtractSeed(Record):
    kind: Literal["seed"] = "seed"
    arguments: Skeleton


class Precompile(Record):
    kind: Literal["precompile"] = "precompile"
    header: str


class Inspect(Record):
    kind: Literal["inspect"] = "inspect"
    task: Task
    source: str


Order = Annotated[
    Attach | Load | Call | Trace | CheckWeights | Settle | ExtractSeed | Precompile | Inspect,
    Field(discriminator="kind"),
]


class Timing(Record):
    time_ms: Milliseconds
    host_ms: Milliseconds
    late_ms: Milliseconds
    """How long other streams went on after the call's own had finished."""
    orders: tuple[tuple[int, ...], ...]
    """The order of each output's dimensions in the arena."""


class Reply(Record):
    queued: bool = False
    """Only the first half of an answer: the calls wait behind the gate."""
    halted: bool = False
    """No answer yet: the runner waits for `Proceed`."""
    status: Literal["wrong", "compile_error", "crashed", "invalid"] | None = None
    reason: str = Field("", max_length=20_000)
    interpreted: bool = False
    timings: tuple[Timing, ...] = ()
    launches: tuple[Launch, ...] = ()
    cell: Cell | None = None
    seed: str | None = None
    counters: dict[str, dict[str, float]] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()


class Fault(Exception):
    """Ends a kernel's evaluation early. It becomes a verdict, and never leaves the judge."""

    def __init__(self, status: Literal["wrong", "compile_error", "crashed", "timeout", "invalid"], reason: str) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason
