"""One run of a search on one hardware class, from vetting the problem to confirming the best kernel."""

import asyncio
import time
from collections.abc import Mapping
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
    model: Model | None
    observer: Observer
    stop: asyncio.Event
    """Ends the search with the best kernel so far."""
    forecaster: Model | None = None
    """In the place of `model`, for forecasts."""


class LaneRun:
    def __init__(self, shared: Shared, lane: StoredLane, executor: Executor, peers: Mapping[str, Peer]) -> None:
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
        lanes.note(shared.database, lane.id, warnings=[])
        try:
            vetted = await self._executor.vet()
            check_language(search.spec, vetted.hardware, shared.model)
            self._began = self._clock()
            spec, archive = self._own_spec(vetted.hardware), Archive(shared.database, lane)
            loop = Loop(
                search.problem,
                spec,
                vetted,
                archive,
                self._executor,
                shared.model,
                observer,
                self._peers,
                self.seconds,
                shared.forecaster or shared.model,
            )
            resumed = f", resumed after {loop.evaluations} evaluations" if loop.evaluations else ""
            observer.note(f"Search {search.id}: {search.problem.name} on {lane.hardware}{resumed}")
            observer.note(f"Budget: {budgets.describe(spec.budget, shared.model is not None)}")
            for warning in vetted.warnings:
                loop.context.warn(warning)
            state, reason = await loop.run(shared.stop)
            self._peers[lane.hardware].exploring = False
            observer.activity("confirming the best kernel")
            best = await _confirm(loop.context, state)
        except JudgeError as error:
            return "failed", str(error), None
        if (use := loop.context.dialogue.use()).replies and not use.correct:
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
        return spec.model_copy(update={"budget": self._lane.budget, "starting_kernels": ours})


def check_language(spec: SearchSpec, hardware: Hardware, model: Model | None) -> None:
    if model and not hardware.languages:
        raise InputError("no C++ compiler was found, so no kernel can be built here; see `kernelgrove doctor`")
    if spec.language and spec.language not in hardware.languages:
        runs = ", ".join(hardware.languages) or "nothing"
        raise InputError(f"{hardware.name} does not run {spec.language}; it runs: {runs}")


async def _confirm(context: Context, state: State) -> Entry | None:
    if state == "failed":
        return None
    # Whoever interrupts does not want to wait for a compiler, nor for NVIDIA's tools.
    hurried = state == "cancelled"
    baselines = [
        name for name in context.spec.baselines if name in context.baseline_ms or name == "eager" or not hurried
    ]
    return await confirm_best(context, baselines, inspect=context.spec.inspect and state == "finished")
