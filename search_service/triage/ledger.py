"""What a lane's surrogates decided, what came of it, and the accounts."""

import collections
import time
from collections.abc import Mapping

from archive import lanes
from archive.forecasts import Forecasts
from archive.records import Entry
from kernelgrove.forecast import Decision, Forecast, Forecaster, Outcome
from kernelgrove.search import SurrogateUse
from search_service.emitters.emitter import Context
from surrogates import quality
from surrogates.policy import Reputation

FORECASTERS: tuple[Forecaster, ...] = ("learned", "llm")
STORE_SECONDS = 2


class Ledger:
    def __init__(self, context: Context) -> None:
        self._context, self.store = context, Forecasts(context.archive)
        decided = self.store.decided()
        self._decisions = collections.Counter(decision for _, decision, _, _ in decided)
        self._awaited = {number: (forecast, decision) for number, decision, forecast, outcome in decided if not outcome}
        outcomes = [outcome for *_, outcome in decided if outcome]
        self.reputations = {
            name: Reputation([outcome for outcome in outcomes if outcome.forecast.forecaster == name])
            for name in FORECASTERS
        }
        self.skipped: dict[Forecaster, int] = dict.fromkeys(FORECASTERS, 0)
        self.entries: dict[int, Entry] = {}
        """Of skipped kernels, kept since one from the archive would have to be parsed again."""
        self._stored_at, self._changed = 0.0, False

    def release(self, decisions: Mapping[int, tuple[Forecast | None, Decision]], prompt_id: int | None = None) -> None:
        """Store them, and queue those that are to be measured."""
        self.store.decide(decisions, prompt_id)
        self._changed = True
        for number, (forecast, decision) in decisions.items():
            if decision not in ("skip", "pending"):
                self._decisions[decision] += 1
                self._awaited[number] = forecast, decision
                kept = self.entries.pop(number, None)
                self._context.submit(kept or self._context.archive.entry(number))

    def judged(self, entry: Entry) -> None:
        forecast, decision = self._awaited.pop(entry.id, (None, "defer"))
        self._changed = True
        if forecast and entry.verdict:
            name = forecast.forecaster
            outcome = Outcome(forecast=forecast, decision=decision, time_ms=entry.verdict.time_ms)
            self.reputations[name].add(outcome, self.skipped[name])
            if not self.reputations[name].trusted:
                self._context.warn(
                    f"the {name} forecaster did no better than chance, and stopped filtering while that lasted"
                )

    def account(self, now: bool = False) -> None:
        if not self._changed or not (now or time.monotonic() - self._stored_at > STORE_SECONDS):
            return
        self._stored_at, self._changed = time.monotonic(), False
        archive, skipped = self._context.archive, sum(self.skipped.values())
        use = SurrogateUse(
            considered=0,  # Summaries count both from the verdicts.
            measured=0,
            skipped=skipped,
            deferred=self._decisions["defer"],
            audited=self._decisions["audit"],
            device_seconds_saved=skipped * self.usual_device_seconds(),
            tokens=self.store.tokens(),
            forecasters={
                name: quality.assess(reputation.outcomes, self.skipped[name], reputation.trusted)
                for name, reputation in self.reputations.items()
                if reputation.outcomes
            },
        )
        lanes.note(archive.database, archive.lane_id, surrogate=use.model_dump())

    def usual_device_seconds(self) -> float:
        return self.store.device_seconds() / max(sum(self._context.archive.statuses().values()), 1)
