"""The quick judgement that ranks a population. It stops at the first error."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kernelgrove.verdict import BELOW_FLOOR, Cell, Launch, Verdict
from workers.judge import roofline, timing
from workers.judge.bench import Bench
from workers.judge.contender import LATE_MS, UNJOINED, Contender
from workers.judge.draws import Draw, InputVariant
from workers.judge.timing import Sample
from workers.runner.messages import CheckWeights, Fault, Load, Trace

CALLS = 10
SEALED_CALLS = 2
MIN_CALLS = 3
SECONDS = 3
"""After this long, `MIN_CALLS` will do."""
RETRIES = 30
FAR_BEHIND = 2
CLOCK_NOTE = "the runner claimed {claimed:.4g} ms, which the judge's own clock rules out; the time given is the judge's"


@dataclass(frozen=True)
class Examined:
    samples: Sequence[Sample]
    launches: Sequence[Launch]
    cell: Cell | None
    judges_ms: float | None
    """Set if the judge's clock rules the runner's times out."""
    seconds: float


def examine(
    contender: Contender,
    source: str,
    timeout: float,
    overhead: Callable[[], float],
    elite_ms: Mapping[str, float],
    fresh: bool,
) -> Examined:
    """Raises a Fault for a kernel that fails. `fresh` takes new seeds, not the pool's."""
    bench = contender.bench
    if bench.task.tight_memory:
        overhead()  # It deals draws of its own, and there may be no room for them beside the kernel's.
    first = [contender.load(Load(what="kernel", source=source), timeout)]
    overhead_ms = overhead()

    def draw(variant: InputVariant | None = None) -> Draw:
        if fresh:
            return bench.pool.dealer.deal(variant)
        return bench.pool.of_variant(variant) if variant else contender.unseen()

    def work() -> Examined:
        began = time.monotonic()
        contender.check([first[0][0]], first[0][1])
        skeleton = first.pop()[0].inputs.skeleton
        # Guarded first on the problem's own inputs, so that a plain mistake is not blamed on a variant.
        for variant in (None, *bench.pool.variants):
            drawn = draw(variant)
            if variant is None or bench.findings.bears(drawn):
                contender.call_guarded(drawn)
            del drawn
        if contender.interpreted:
            return Examined((), (), None, None, time.monotonic() - began)

        samples = [contender.call([draw()])]
        if not bench.device.queued:
            bench.device.flush_cache()
        traced = contender.step(Trace(arguments=skeleton))
        cutoff = FAR_BEHIND * elite_ms.get(traced.cell.key if traced.cell else "", float("inf"))
        timing_began = time.monotonic()

        def enough(calls: int) -> bool:
            slow = time.monotonic() - timing_began > SECONDS or contender.allowance.spent > timeout / 2
            behind = min(sample.claimed_ms for sample in samples) > cutoff
            return len(samples) >= (MIN_CALLS if slow or behind else calls)

        def ruled_out() -> float | None:
            return timing.contradiction(timing.median_ms(samples), samples, overhead_ms, 0, bench.device.queued)

        # Busy neighbours lengthen rounds too, so a claim that seems false gets more of them to find a quiet one.
        while not enough(CALLS) or (ruled_out() and not enough(CALLS + RETRIES)):
            samples.append(contender.call([draw()], sealed=not SEALED_CALLS <= len(samples) < CALLS))
        finish(contender, samples)
        return Examined(samples, traced.launches, traced.cell, ruled_out(), time.monotonic() - began)

    return bench.turn(work, [contender.runner])


def finish(contender: Contender, samples: Sequence[Sample]) -> None:
    if statistics.median(sample.late_ms for sample in samples) > LATE_MS:
        raise Fault("invalid", UNJOINED)
    contender.step(CheckWeights())


def correct(bench: Bench, contender: Contender, examined: Examined) -> Verdict:
    shared = {"status": "correct", "tolerance": contender.errors, "device_seconds": examined.seconds}
    if contender.interpreted:
        return bench.verdict(
            **shared, notes=["checked in Triton's interpreter, which gives no time; timing needs a GPU"]
        )
    claimed = timing.median_ms(examined.samples)
    time_ms = examined.judges_ms or claimed
    host_ms = statistics.median(sample.host_ms for sample in examined.samples) if bench.device.queued else None
    quickest_ms = min(sample.claimed_ms for sample in examined.samples)
    launches = roofline.with_untraced(examined.launches, quickest_ms, on_host=not bench.device.queued)
    profile = roofline.profile(bench.roofline, time_ms, launches, host_ms)
    share = roofline.custom_share(profile.launches)

    notes = [CLOCK_NOTE.format(claimed=claimed)] if examined.judges_ms else []
    if not share:
        notes.append("no kernel of its own ran: all the work is PyTorch's or another library's")
    if time_ms < BELOW_FLOOR * bench.roofline.floor_ms:
        origin = "declared" if bench.roofline.declared else "estimated"
        notes.append(f"far below the {origin} floor: it skips work that the floor counts, as masks and shortcuts allow")
    return bench.verdict(
        **shared,
        time_ms=time_ms,
        custom_share=share,
        calls=len(examined.samples),
        cell=examined.cell,
        profile=profile,
        notes=notes,
    )
