import statistics
from collections.abc import Mapping, Sequence
from typing import Literal, Self

from pydantic import Field

from kernelgrove import Verdict
from kernelgrove.record import Record
from kernelgrove.search import State
from kernelgrove.verdict import BASELINES
from workers import resources

OWN_SHARE = 0.5
THRESHOLDS = (0, 1, 1.5, 2)
FIRST_ROUND = "first round"


class Score(Record):
    problem: str
    state: State | Literal["refused"]
    reason: str = ""
    search: str | None = None
    verdict: Verdict | None = None
    """The confirmation behind every figure."""
    over_eager: float = 1
    over_compile: float | None = None
    """Over the fastest torch.compile mode."""
    over_fastest: float = 1
    over_rivals: dict[str, float] = Field(default_factory=dict)
    floor_share: float | None = None
    custom_share: float | None = None
    shortcut: bool = False
    """Far below the floor, so it does less work than the reference spells out."""
    replies: int = 0
    tokens: int = 0
    device_seconds: float = 0
    fingerprint: str = ""
    """Of the problem and the options. A finished problem is run again only if it changes."""

    @property
    def lacked_memory(self) -> bool:
        return resources.lacked_memory(self.reason, *(self.verdict.notes if self.verdict else ()))

    def with_verdict(self, verdict: Verdict) -> Self:
        if verdict.status != "correct" or not verdict.time_ms or "eager" not in verdict.baseline_ms:
            reason = f"{verdict.status}: {verdict.reason or ' '.join(verdict.notes)}"
            return self.model_copy(update={"state": "failed", "reason": reason})
        return self.model_copy(
            update={
                **_speedups(verdict.baseline_ms, verdict.time_ms),
                "verdict": verdict,
                "over_rivals": {name: ratio for name, ratio in verdict.speedup.items() if name not in BASELINES},
                "floor_share": verdict.floor_ms and verdict.floor_ms / verdict.time_ms,
                "custom_share": verdict.custom_share,
                "shortcut": verdict.below_floor,
            }
        )

    def as_eager(self, baseline_ms: Mapping[str, float]) -> Self:
        return self.model_copy(update=_speedups(baseline_ms, baseline_ms["eager"]) if "eager" in baseline_ms else {})


def _speedups(baseline_ms: Mapping[str, float], time_ms: float) -> dict[str, float | None]:
    ratios = {name: baseline_ms[name] / time_ms for name in BASELINES if name in baseline_ms}
    return {
        "over_eager": ratios.get("eager", 1),
        "over_compile": min((ratio for name, ratio in ratios.items() if name != "eager"), default=None),
        "over_fastest": min(ratios.values(), default=1),
    }


class Means(Record):
    """Geometric. Where torch.compile has no time, eager stands in for it."""

    problems: int
    over_eager: float | None
    over_compile: float | None
    over_fastest: float | None
    over_first_round: float | None
    floor_share: float | None
    custom_share: float | None
    """The arithmetic mean, since a share may be 0."""
    fast_p: dict[str, float]
    """By p: the share of problems with a correct kernel that is over p times as fast as eager."""


class Board(Record):
    problems: tuple[Score, ...]
    means: dict[str, Means]
    replies: int
    tokens: int
    device_seconds: float


def board(scores: Sequence[Score]) -> Board:
    own = [score for score in scores if score.custom_share is None or score.custom_share >= OWN_SHARE]
    groups = {"all": scores, "own_code": own, "no_shortcuts": [score for score in scores if not score.shortcut]}
    return Board(
        problems=tuple(scores),
        means={name: _means(group) for name, group in groups.items()},
        **{name: sum(getattr(score, name) for score in scores) for name in ("replies", "tokens", "device_seconds")},
    )


def _means(scores: Sequence[Score]) -> Means:
    def mean(values: Sequence[float | None]) -> float | None:
        return statistics.geometric_mean(known) if (known := [value for value in values if value]) else None

    shares = [score.custom_share for score in scores if score.custom_share is not None]
    compiled = scores if any(score.over_compile for score in scores) else ()
    return Means(
        problems=len(scores),
        over_eager=mean([score.over_eager for score in scores]),
        over_compile=mean([score.over_compile or score.over_eager for score in compiled]),
        over_fastest=mean([score.over_fastest for score in scores]),
        over_first_round=mean([score.over_rivals.get(FIRST_ROUND) for score in scores]),
        floor_share=mean([score.floor_share for score in scores]),
        custom_share=statistics.fmean(shares) if shares else None,
        fast_p={
            f"{p:g}": sum(bool(score.verdict) and score.over_eager > p for score in scores) / max(len(scores), 1)
            for p in THRESHOLDS
        },
    )
