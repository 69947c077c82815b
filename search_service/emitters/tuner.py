"""Shares variants among the most promising sources."""

import itertools
from collections.abc import Callable, Iterator

from archive.records import Entry, Trial
from kernelgrove import Kernel
from search_service.emitters.emitter import Context, Room
from search_service.emitters.space import Space

FAMILIES = 12
QUOTAS = ((1.0, 32), (1.15, 16), (1.6, 8))
"""While a model is at work: a source within this factor of the best gets this many variants."""
SHARE_BESIDE_A_MODEL = 0.75


def priority(time_ms: float, best_ms: float, tried: int, beside_a_model: bool) -> float | None:
    """Lower goes first; None is no more for now. Trials go to fast sources, but not all to the fastest."""
    quota = next((count for factor, count in QUOTAS if time_ms <= factor * best_ms), 0)
    return None if beside_a_model and tried >= quota else (tried + 1) * (time_ms / best_ms) ** 4


class Tuner:
    """It reads the archive once, and then follows the verdicts, so that no step grows with the search."""

    promised = 0

    def __init__(self, context: Context, model_at_work: Callable[[], bool]) -> None:
        self._context, self._model_at_work = context, model_at_work
        self._bests = {entry.kernel.family: entry for entry in context.archive.family_bests(FAMILIES)}
        self._spaces: dict[str, Space] = {}
        self._made = context.archive.count("tuner")

    def judged(self, entry: Entry) -> None:
        family, verdict = entry.kernel.family, entry.verdict
        if verdict is None or verdict.status == "error":
            return
        if space := self._spaces.get(family):
            space.tell(Trial(entry.kernel.values, True, verdict.time_ms))
        if verdict.cell and entry.time_ms < (self._bests[family].time_ms if family in self._bests else float("inf")):
            self._bests[family] = entry
            self._bests = dict(sorted(self._bests.items(), key=lambda pair: pair[1].time_ms)[:FAMILIES])

    def step(self, room: Room) -> None:
        context = self._context
        if (wanted := min(room.runners, room.evaluations)) <= 0 or context.compiling_baselines or not self._bests:
            return
        if beside_a_model := self._model_at_work():
            allowed = int(SHARE_BESIDE_A_MODEL * (context.spec.budget.evals - context.reserved))
            wanted = min(wanted, allowed - self._made)
        while variants := list(itertools.islice(self._variants(beside_a_model), max(wanted, 0))):
            for entry, new in context.archive.add_all(variants, "tuner"):
                if new:
                    context.submit(entry)
                    wanted, self._made = wanted - 1, self._made + 1

    def _variants(self, beside_a_model: bool) -> Iterator[tuple[Kernel, int]]:
        while parent := self._next_parent(beside_a_model):
            space = self._space(parent)
            values = space.ask(self._context.random("tune", parent.kernel.family, space.tried))
            yield parent.kernel.variant(values), parent.id

    def _next_parent(self, beside_a_model: bool) -> Entry | None:
        best_ms = min(entry.time_ms for entry in self._bests.values())
        ranks = [
            (rank, entry.id, entry)
            for entry in self._bests.values()
            if entry.kernel.tune and not (space := self._space(entry)).exhausted
            if (rank := priority(entry.time_ms, best_ms, space.tried, beside_a_model)) is not None
        ]
        return min(ranks)[2] if ranks else None

    def _space(self, entry: Entry) -> Space:
        if (family := entry.kernel.family) not in self._spaces:
            self._spaces[family] = Space(entry.kernel.tune)
            for trial in self._context.archive.trials(family):
                self._spaces[family].tell(trial)
        return self._spaces[family]
