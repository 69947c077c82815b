"""What a search is asked to do, and what came of it."""

from collections.abc import Collection
from typing import Literal, get_args

from pydantic import Field

from kernelgrove.forecast import Mode
from kernelgrove.hardware import HardwareClass
from kernelgrove.kernel import Language
from kernelgrove.record import Record
from kernelgrove.shapes import Dispatch, Sizes, label
from kernelgrove.verdict import BASELINES, Baseline, Verdict

State = Literal["queued", "running", "waiting", "paused", "finished", "failed", "cancelled"]
ACTIVE: tuple[State, ...] = ("queued", "running", "waiting")
MAX_PRIORITY = 10
Mechanism = Literal[
    "feedback",
    "repair",
    "diversity",
    "tuning",
    "rules",
    "strategies",
    "hints",
    "crossover",
    "islands",
    "evolution",
    "memory",
    "bandit",
    "stopping",
]
MECHANISMS: tuple[Mechanism, ...] = get_args(Mechanism)
USUAL_MECHANISMS: tuple[Mechanism, ...] = tuple(name for name in MECHANISMS if name != "evolution")
Switch = Mechanism | Literal["all"]


def mechanisms(
    enable: Collection[Switch], disable: Collection[Switch], usual: Collection[Mechanism] = USUAL_MECHANISMS
) -> tuple[Mechanism, ...]:
    """A name counts before `all`, and `disable` before `enable`."""
    rest = () if "all" in disable else MECHANISMS if "all" in enable else usual
    return tuple(name for name in MECHANISMS if name not in disable and (name in enable or name in rest))


class Budget(Record):
    """Totals over all runs of a search. Each lane gets `evals` and `minutes`, and a share of the rest."""

    evals: int = Field(200, ge=1)
    minutes: float = Field(20, gt=0)
    tokens: int = Field(1_000_000, ge=1)
    replies: int | None = Field(None, ge=0)
    cost: float | None = Field(None, gt=0)


class SearchSpec(Record):
    budget: Budget = Budget()
    seed: int = 0
    baselines: tuple[Baseline, ...] = tuple(BASELINES)
    language: Language | None = None
    """The language that the model is asked for; by default, each that the hardware runs."""
    starting_kernels: tuple[str, ...] = ()
    parallel_prompts: int = Field(4, ge=1)
    wait: bool = True
    """If false, stop as `waiting` when only unanswered prompts are left."""
    confirms_while_waiting: bool = True
    inspect: bool = True
    timeout: float = Field(120, gt=0)
    model: str | None = None
    """In a coordinator, the name of one of its models."""
    more_models: tuple[str, ...] = ()
    mechanisms: tuple[Mechanism, ...] = USUAL_MECHANISMS
    context_tokens: int = 64_000
    surrogate: Mode = "auto"
    device_price: float = 4
    """Of an hour, in the currency of the models' prices."""

    @property
    def models(self) -> list[str]:
        return [self.model, *self.more_models] if self.model else []


class ModelUse(Record):
    prompts: int = 0
    replies: int = 0
    usable: int = 0
    """Replies that held a new kernel."""
    correct: int = 0
    unanswered: int = 0
    tokens: int = 0
    tokens_estimated: bool = False
    cost: float | None = None


class ForecastQuality(Record):
    outcomes: int
    rank_correlation: float | None
    calibration_error: float
    brier: float
    good_among_skipped: int
    """Kernels that would have been skipped, were measured by lot, and beat their parent by 2%."""
    filtering: bool


class SurrogateUse(Record):
    considered: int
    measured: int
    skipped: int
    deferred: int = 0
    audited: int = 0
    device_seconds_saved: float = 0
    """An estimate: the skipped kernels, at the lane's mean for one."""
    tokens: int = 0
    forecasters: dict[str, ForecastQuality] = Field(default_factory=dict)


class Best(Verdict):
    """The confirmed verdict of the best kernel, with the kernel."""

    kernel_id: int
    source: str
    emitter: str
    language: Language


class Lane(Record):
    """A search on one hardware class, at one shape. Its times are never compared with another lane's."""

    hardware: HardwareClass
    shape: int = 0
    """Its place in the search's list, from 0."""
    sizes: Sizes = Field(default_factory=dict)
    weight: float = 1
    state: State
    reason: str
    evaluations: int
    cells_filled: int
    seconds: float
    device_seconds: float
    statuses: dict[str, int]
    baseline_ms: dict[str, float]
    leader_ms: float | None
    """The fastest elite's time so far, which may not be confirmed."""
    surrogate: SurrogateUse
    best: Best | None
    warnings: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.hardware} at {label(self.sizes)}" if self.sizes else self.hardware


class SearchSummary(Record):
    """Counts are totals over the lanes. `hardware` and `best` are those of the first lane that has a best kernel."""

    id: str
    state: State
    reason: str
    """Why the search stopped, or what it waits for."""
    problem: str
    hardware: str
    evaluations: int
    cells_filled: int
    seconds: float
    statuses: dict[str, int]
    surrogate: SurrogateUse
    model: ModelUse
    best: Best | None
    warnings: tuple[str, ...]
    lanes: tuple[Lane, ...]
    dispatch: tuple[Dispatch, ...] = ()
    """For each hardware class that has finished several shapes."""
    budget: Budget
    priority: int
    submitter: str | None
    """The token's name; none for a search that `optimize` made."""
    created: float
