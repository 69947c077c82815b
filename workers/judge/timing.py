"""The statistics of timing, as plain functions."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

OVERHEAD_SLACK = 1.1
SLACK_MS = 0.04
CLAIM_SLACK = 0.85
RESOLUTION = 0.003
"""Two processes differ by about this much on one kernel, through where their memory happens to lie."""
Z_99 = 2.576


@dataclass(frozen=True)
class Sample:
    """One round: a call, or a batch of them."""

    claimed_ms: float
    """By the runner's clock, for each call."""
    wall_ms: float
    """By the judge's clock, for the whole round."""
    host_ms: float = 0
    late_ms: float = 0
    calls: int = 1
    sealed: bool = True
    """Whether the runner could not have begun before the judge's clock did."""


def median_ms(samples: Sequence[Sample]) -> float:
    return max(statistics.median(sample.claimed_ms for sample in samples), 1e-6)


def quantile(values: Sequence[float], share: float) -> float:
    return sorted(values)[int(share * (len(values) - 1))]


def overhead_ms(idle: Sequence[Sample], staged: bool) -> float:
    """What a round costs on the judge's clock beyond its calls, from a runner that can be trusted."""
    usual = statistics.median(sample.wall_ms - sample.calls * sample.claimed_ms for sample in idle)
    return 2 * usual if staged else usual  # Copies through the host can take one process far longer than another.


def contradiction(
    claimed_ms: float, samples: Sequence[Sample], overhead: float, share: float, queued: bool
) -> float | None:
    """The judge's own figure for one call, if its clock rules the claim out.

    Noise only ever adds to a round, so a low quantile of them is compared: an honest claim is not ruled out by it.
    Where calls are `queued`, a runner that lies can hide its work behind the round's own cost, so it is given all.
    """
    wall, calls = quantile([sample.wall_ms for sample in samples if sample.sealed], share), samples[0].calls
    at_least = (wall - OVERHEAD_SLACK * overhead - SLACK_MS) / calls
    return (wall if queued else wall - overhead) / calls if claimed_ms < CLAIM_SLACK * at_least else None


def log_ratios(first: Sequence[Sample], second: Sequence[Sample]) -> list[float]:
    pairs = zip(first, second, strict=True)
    return [math.log(max(one.claimed_ms, 1e-6) / max(other.claimed_ms, 1e-6)) for one, other in pairs]


def interval(ratio: float, paired: Sequence[float], control: Sequence[float]) -> tuple[float, float]:
    """The 99% interval of the median of paired log ratios, widened by how far the reference is from itself."""
    ordered = sorted(paired)
    rank = max(int((len(ordered) - Z_99 * math.sqrt(len(ordered))) / 2), 0)
    bias = max(abs(statistics.median(control)) if control else 0, RESOLUTION)
    return min(ratio, math.exp(ordered[rank])) * math.exp(-bias), max(ratio, math.exp(ordered[-1 - rank])) * math.exp(
        bias
    )
