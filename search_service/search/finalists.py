"""Confirms the best elites. The best of many noisy screenings is biased; a confirmation is not."""

from collections.abc import Sequence

from archive.records import Entry
from kernelgrove.verdict import Baseline
from search_service.emitters.emitter import Context
from workers.jobs import Confirm, JudgeError

FINALISTS = 3
MARGIN = 0.98
"""A rival has to screen this much faster than the confirmed best to be worth a confirmation of its own."""


async def confirm_best(context: Context, baselines: Sequence[Baseline], inspect: bool) -> Entry | None:
    """An elite that fails is removed, and the runner-up takes its cell."""
    archive = context.archive
    passed: list[Entry] = []
    while elites := archive.elites():
        leader = elites[0]
        best = min(passed, key=lambda entry: entry.time_ms, default=None)
        if best and (len(passed) >= FINALISTS or leader.time_ms >= MARGIN * best.time_ms):
            return best
        job = Confirm(
            source=leader.kernel.source, timeout=context.spec.timeout, baselines=tuple(baselines), inspect=inspect
        )
        verdict = await context.executor.judge(job)
        archive.record(leader.id, verdict, "confirm")
        if verdict.status == "error":
            raise JudgeError(verdict.reason)
        if verdict.status == "correct":
            passed.append(archive.entry(leader.id))
        else:
            context.warn(f"an elite failed confirmation and was removed ({verdict.status}): {verdict.reason[:300]}")
    return None
