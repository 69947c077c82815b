"""One run of a search on one hardware class at one shape, from vetting the problem to confirming the best kernel."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from archive import Archive, Database, lanes
from archive.records import Entry, StoredLane, StoredSearch
from kernelgrove import Hardware, InputError, Kernel
from kernelgrove.search import SearchSpec, State
from search_service.emitters.emitter import Context
from search_service.emitters.transfer import Peer
from search_service.llm.model import Model
from search_service.search import budgets
from search_service.search.finalists import confirm_best
from search_service.search.loop import Loop, Observer
from workers.jobs import Executor, JudgeError


@dataclass(frozen=True)
class Shared:
    """What all lanes of a search have in common."""

    database: Database
    search: StoredSearch
    models: Sequence[Model]
    observer: Observer
    stop: asyncio.Event
    """Ends the search with the best kernel so far."""
    forecaster: Model | None = None
    """In the place of the first model, for forecasts."""


class LaneRun:
    def __init__(
        self, shared: Shared, lane: StoredLane, executor: Executor, peers: Mapping[int, Peer], share: float
    ) -> None:
        """It spends no more than that `share` of its evaluations and minutes."""
        self._share = share
        self._shared, self._lane, self._executor, self._peers = shared, lane, executor, peers
        self._began: float | None = None

    def seconds(self) -> float:
        """Under all its owners. Time in which it had no device does not count."""
        return self._lane.seconds + (self._clock() - self._began if self._began is not None else 0)

    def _clock(self) -> float:
        return time.monotonic() - self._executor.stalled_seconds

    async def run(self) -> tuple[State, str, Entry | None]:
        """Raises InputError for a problem, a language or a model that cannot work here."""
        shared, lane = self._shared, self._lane
        search, observer = shared.search, shared.observer
        if lane.sizes and shared.stop.is_set():
            return "cancelled", "it was interrupted", None
        problem = search.problem.at(lane.sizes)
        lanes.note(shared.database, lane.id, warnings=[])
        try:
            vetted = await self._executor.vet()
            check_language(search.spec, vetted.hardware, shared.models)
            self._began = self._clock()
            spec, archive = self._own_spec(vetted.hardware), Archive(shared.database, lane)
            loop = Loop(
                problem,
                spec,
                vetted,
                archive,
                self._executor,
                shared.models,
                observer,
                self._peers,
                self.seconds,
                shared.forecaster or next(iter(shared.models), None),
            )
            resumed = f", resumed after {loop.evaluations} evaluations" if loop.evaluations else ""
            observer.note(f"Search {search.id}: {problem.name} on {lane.hardware}{resumed}")
            observer.note(f"Budget: {budgets.describe(spec.budget, bool(shared.models))}")
            for warning in vetted.warnings:
                loop.context.warn(warning)
            state, reason = await loop.run(shared.stop)
            self._peers[lane.id].exploring = False
            best = None
            if state != "failed" and (state != "waiting" or spec.confirms_while_waiting):
                observer.activity("confirming the best kernel")
                best = await _confirm(loop.context, state)
        except JudgeError as error:
            return "failed", str(error), None
        if state != "failed" and (use := loop.context.dialogue.use()).replies and not use.correct:
            counts = f"{use.replies} replies, {use.usable} new kernels, none of them correct"
            loop.context.warn(f"the model yielded nothing usable: {counts}")
        return (
            ("failed", "no kernel was judged correct", None)
            if not best and state == "finished"
            else (state, reason, best)
        )

    def _own_spec(self, hardware: Hardware) -> SearchSpec:
        """A starting kernel that this class does not run is left to the lanes that do."""
        spec = self._shared.search.spec
        elsewhere = {name for peer in self._peers.values() for name in peer.languages} - set(hardware.languages)
        ours = tuple(source for source in spec.starting_kernels if Kernel(source=source).language not in elsewhere)
        whole = self._lane.budget
        part = {"evals": math.ceil(self._share * whole.evals), "minutes": self._share * whole.minutes}
        return spec.model_copy(update={"budget": whole.model_copy(update=part), "starting_kernels": ours})


def check_language(spec: SearchSpec, hardware: Hardware, models: Sequence[Model]) -> None:
    if models and not hardware.languages:
        raise InputError("no C++ compiler was found, so no kernel can be built here; see `kernelgrove doctor`")
    if spec.language and spec.language not in hardware.languages:
        runs = ", ".join(hardware.languages) or "nothing"
        raise InputError(f"{hardware.name} does not run {spec.language}; it runs: {runs}")


async def _confirm(context: Context, state: State) -> Entry | None:
    # Whoever interrupts does not want to wait for a compiler, nor for NVIDIA's tools.
    hurried = state == "cancelled"
    baselines = [
        name for name in context.spec.baselines if name in context.baseline_ms or name == "eager" or not hurried
    ]
    return await confirm_best(context, baselines, inspect=context.spec.inspect and state == "finished")
