"""Shares variants among the most promising sources."""

from collections.abc import Callable

from archive.records import Entry, Trial
from kernelgrove import Kernel
from search_service.emitters.emitter import Context, Room
from search_service.emitters.space import SAMPLED_TRIALS, Space
from search_service.triage.variants import Variants
from surrogates.policy import CONSIDERED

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

    def __init__(self, context: Context, model_at_work: Callable[[], bool], variants: Variants) -> None:
        self._context, self._model_at_work, self._triage = context, model_at_work, variants
        self._bests = {entry.kernel.family: entry for entry in context.archive.family_bests(FAMILIES)}
        self._spaces: dict[str, Space] = {}
        self._made = context.archive.count("tuner")

    def judged(self, entry: Entry) -> None:
        family, verdict = entry.kernel.family, entry.verdict
        if verdict is None:
            return
        self._triage.judged(entry)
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
        while wanted > 0 and (parent := self._next_parent(beside_a_model)):
            made = (
                self._filtered(parent, wanted) if self._through_triage(parent) else self._direct(wanted, beside_a_model)
            )
            wanted, self._made = wanted - made, self._made + made

    def _through_triage(self, parent: Entry) -> bool:
        """Past Optuna's limit the forecaster is too slow as well. What it has skipped comes last, in its order."""
        if self._space(parent).exhausted:
            return True
        return self._context.spec.surrogate != "off" and self._measured(parent) <= SAMPLED_TRIALS

    def _filtered(self, parent: Entry, wanted: int) -> int:
        """Several share one forecast, but no more than a quarter of what the source has had so far."""
        space, count = self._space(parent), min(wanted, 1 + self._measured(parent) // 4)
        filtering = self._triage.pool(parent.kernel).filtering
        considered = range(count * (CONSIDERED if filtering else 1))
        variants = [self._variant(parent, filtering) for _ in considered if not space.exhausted]
        cell = parent.verdict.cell if parent.verdict else None
        return self._triage.choose(parent, variants, count, self._context.elite_ms.get(cell.key) if cell else None)

    def _direct(self, wanted: int, beside_a_model: bool) -> int:
        variants: list[tuple[Kernel, int]] = []
        while (
            len(variants) < wanted
            and (parent := self._next_parent(beside_a_model))
            and not self._through_triage(parent)
        ):
            variants.append((self._variant(parent, False), parent.id))
        added = [entry for entry, new in self._context.archive.add_all(variants, "tuner") if new]
        for entry in added:
            self._context.submit(entry)
        return len(added)

    def _variant(self, parent: Entry, cheaply: bool) -> Kernel:
        space = self._space(parent)
        return parent.kernel.variant(
            space.ask(self._context.random("tune", parent.kernel.family, space.tried), cheaply)
        )

    def _measured(self, entry: Entry) -> int:
        return self._space(entry).tried - self._triage.skipped(entry.kernel)

    def _next_parent(self, beside_a_model: bool) -> Entry | None:
        best_ms = min(entry.time_ms for entry in self._bests.values())
        ranks = [
            (rank, entry.id, entry)
            for entry in self._bests.values()
            if entry.kernel.tune and (self._triage.skipped(entry.kernel) or not self._space(entry).exhausted)
            if (rank := priority(entry.time_ms, best_ms, self._measured(entry), beside_a_model)) is not None
        ]
        return min(ranks)[2] if ranks else None

    def _space(self, entry: Entry) -> Space:
        if (family := entry.kernel.family) not in self._spaces:
            self._spaces[family] = Space(entry.kernel.tune)
            for trial in self._context.archive.trials(family):
                self._spaces[family].tell(trial)
        return self._spaces[family]
