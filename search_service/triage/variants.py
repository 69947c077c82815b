"""The learned forecaster in a search."""

import functools
from collections.abc import Sequence

from archive.forecasts import past_families
from archive.records import Entry, Held, PastFamily
from kernelgrove import Kernel
from search_service.emitters.emitter import Context
from search_service.triage.ledger import Ledger
from surrogates.features import Measured, Source
from surrogates.learned import Learned, Prior
from surrogates.variants import Pool

WARM_START = 5000


def as_measured(family: PastFamily) -> Measured:
    source = Source.of(family.kernel, family.problem, family.hardware)
    return Measured(source=source, variants=tuple((trial.values, trial.time_ms) for trial in family.trials))


class Variants:
    def __init__(self, context: Context, ledger: Ledger, held: Sequence[Held]) -> None:
        self._context, self._ledger, self._held = context, ledger, {kernel.id: kernel for kernel in held}
        self._pools: dict[str, Pool] = {}
        ledger.skipped["learned"] = len(held)

    @functools.cached_property
    def _prior(self) -> Prior:
        archive = self._context.archive
        return Prior(list(map(as_measured, past_families(archive.database, WARM_START, archive.lane_id))))

    def pool(self, kernel: Kernel) -> Pool:
        if (family := kernel.family) not in self._pools:
            context = self._context
            learned = Learned(Source.of(kernel, context.problem.name, context.archive.hardware), self._prior)
            for trial in context.archive.trials(family):
                if trial.judged:
                    learned.tell(trial.values, trial.time_ms)
            skipped = {held.id: held.tuning for held in self._held.values() if held.family == family}
            self._pools[family] = Pool(learned, self._ledger.reputations["learned"], dict(skipped))
        return self._pools[family]

    def skipped(self, kernel: Kernel) -> int:
        pool = self._pools.get(kernel.family)
        return len(pool.skipped) if pool else sum(held.family == kernel.family for held in self._held.values())

    def judged(self, entry: Entry) -> None:
        """It may be one that is still skipped here, if another emitter brought the same."""
        was_skipped = self._held.pop(entry.id, None) is not None
        if entry.verdict and (pool := self._pools.get(entry.kernel.family)):
            pool.learned.tell(entry.kernel.values, entry.verdict.time_ms)
            was_skipped = pool.skipped.pop(entry.id, None) is not None
        self._ledger.skipped["learned"] -= was_skipped

    def choose(self, parent: Entry, variants: Sequence[Kernel], count: int, elite_ms: float | None) -> int:
        """Keep these, and queue up to `count` of all that the source has kept. Returns how many."""
        context, pool = self._context, self.pool(parent.kernel)
        for entry, new in context.archive.add_all(
            [(variant, parent.id) for variant in variants], "tuner", skipped=True
        ):
            if new:
                pool.skipped[entry.id], self._ledger.entries[entry.id] = entry.kernel.values, entry
                self._ledger.skipped["learned"] += 1
        if not pool.skipped:
            return 0
        rng = context.random("audit", parent.kernel.family, len(pool.skipped), len(pool.reputation.outcomes))
        taken = pool.take(count, rng, elite_ms)
        self._ledger.skipped["learned"] -= len(taken)
        self._ledger.release(taken)
        return len(taken)
