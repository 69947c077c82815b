"""What an executor can be asked to do for one problem, and what it answers."""

from pathlib import Path
from typing import Literal, Protocol

from pydantic import Field

from kernelgrove import Hardware, Verdict
from kernelgrove.interface import Interface
from kernelgrove.problem import Signature, ToleranceRule
from kernelgrove.record import Record
from kernelgrove.verdict import Baseline, Status


class Roofline(Record):
    bytes: float
    operations: float
    bytes_per_second: float
    operations_per_second: float
    """Both rates are ceilings measured on the device."""
    declared: bool
    """Whether the problem stated the count that sets the floor. An estimate can be too high."""
    splits_products: bool = False
    """Whether the ceiling of operations is that of float32 products made of float16 ones."""

    @property
    def floor_ms(self) -> float:
        return 1e3 * max(self.bytes / self.bytes_per_second, self.operations / self.operations_per_second)


class Vetted(Record):
    """A problem that the judge accepts, on one device."""

    hardware: Hardware
    roofline: Roofline
    tensors: tuple[str, ...]
    """One line for each input, weight and output."""
    signature: Signature = Signature()
    interface: Interface | None = None
    input_variants: tuple[str, ...]
    precision: str | None
    training: bool
    runners: int
    """How many kernels one judge works on at once."""
    sandbox: tuple[str, ...]
    warnings: tuple[str, ...]


class Baselines(Record):
    time_ms: dict[str, float]
    seeds: tuple[str, ...]
    """The compiler's code, as kernel files."""
    rewritten: str | None = None
    warnings: tuple[str, ...]


class Vet(Record):
    kind: Literal["vet"] = "vet"


class MeasureBaselines(Record):
    kind: Literal["baselines"] = "baselines"
    names: tuple[Baseline, ...]
    rewrite: bool = False
    """Also compile the module with `workers.rewrites`, if one applies. That is a seed, and no baseline."""


class Screen(Record):
    kind: Literal["screen"] = "screen"
    source: str
    timeout: float = 120
    elite_ms: dict[str, float] = Field(default_factory=dict)
    """By cell. Timing stops early for a kernel far behind its cell's elite."""


class Confirm(Record):
    kind: Literal["confirm"] = "confirm"
    source: str
    timeout: float = 120
    baselines: tuple[Baseline, ...] = ("eager",)
    rivals: dict[str, str] = Field(default_factory=dict)
    """Further kernels to time in the same rounds, by name."""
    inspect: bool = False
    """Also run compute-sanitizer and Nsight Compute, where they are installed."""


PROBLEM_FILE = "problem.py"
INCLUDED_FOLDER = "included"
Job = Vet | MeasureBaselines | Screen | Confirm


class Start(Record):
    """The fork server's one argument."""

    scratch: Path
    """Holds `shipped/`, the problem's files. The fork server removes it when it ends."""
    cache: Path
    private: tuple[Path, ...]
    problem_digest: str
    tolerance: ToleranceRule | None
    device: str
    runners: int | None
    memory_share: float
    """Of the device's free memory, to plan with. Another judge on the device may not yet have grown to its size."""
    skipped_variants: tuple[str, ...]
    descriptor: int
    """The socket on which the judge takes requests."""


class Parsed(Record):
    """What a kernel's text says. The executor finds it out: in the judge, parsing would hold the device's thread up."""

    fault: tuple[Status, str] | None
    family: str
    tunable: bool


class Request(Record):
    id: int
    job: Job = Field(discriminator="kind")
    kernel: Parsed | None


class Answer(Record):
    id: int
    result: Vetted | Baselines | Verdict | None = None
    refusal: str | None = None
    """The problem or the device is at fault."""
    failure: str | None = None
    """We are."""
    poisoned_by: str | None = None
    """The input variant on which the reference broke the judge's CUDA context. Start again without it."""


class JudgeError(Exception):
    """The judge failed, through no fault of the problem or the kernel."""


class Executor(Protocol):
    """Runs jobs for one problem on one hardware class. A bad problem raises InputError."""

    @property
    def capacity(self) -> int:
        """How many kernels to give it at once, to keep it busy. Known once it has vetted the problem."""

    @property
    def stalled_seconds(self) -> float:
        """For how long it has had jobs, and no device for any of them."""

    async def vet(self) -> Vetted: ...

    async def baselines(self, job: MeasureBaselines) -> Baselines: ...

    async def judge(self, job: Screen | Confirm) -> Verdict: ...
