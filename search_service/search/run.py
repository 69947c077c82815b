"""One run of a search, under its lease: each lane starts once there is hardware for it."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Protocol

from archive import Archive, lanes
from archive.database import Outage
from archive.lease import Lease
from archive.records import StoredLane
from kernelgrove import InputError, Problem
from kernelgrove.kernel import Language
from kernelgrove.search import ACTIVE, State
from search_service.emitters.transfer import Peer
from search_service.search.lane import LaneRun, Shared
from workers.jobs import Executor

TICK_SECONDS = 0.5


class Site(Protocol):
    """Where a search's kernels are measured: this host, or a fleet."""

    def classes(self, wanted: str) -> Mapping[str, Sequence[Language]]:
        """Those that fit what a caller asked for, and can work now."""

    def absence(self, wanted: str, exact: bool) -> str | None:
        """Why nothing can, if that is so. With `exact`, `wanted` is the whole name of one class."""

    def executor(
        self, problem: Problem, hardware: str, priority: int
    ) -> contextlib.AbstractContextManager[Executor]: ...


class Run:
    def __init__(self, shared: Shared, site: Site, lease: Lease) -> None:
        self._shared, self._site, self._lease = shared, site, lease
        self._database = shared.database
        self._peers: dict[str, Peer] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._runs: dict[int, LaneRun] = {}
        self.errors: list[Exception] = []
        """What ended lanes as failed, apart from their kernels and judges."""

    async def run(self) -> None:
        """Until each lane has ended, or the search is paused, cancelled or taken over. The lease must be held."""
        ending: tuple[State, str] = ("queued", "")
        try:
            while self._lease.renew():
                found = self._tick()
                if not self._tasks and not any(map(self._is_open, found)):
                    ending = _outcome(found)
                    break
                await self._pause()
        finally:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)
            self._lease.release(*ending)

    def _is_open(self, lane: StoredLane) -> bool:
        """A lane that has run and is `waiting` has stopped for replies."""
        return lane.state == "queued" or (lane.state in ACTIVE and lane.id not in self._runs)

    def _lanes(self) -> list[StoredLane]:
        return self._database.read(lambda db: lanes.of(db, self._lease.search_id))

    def _tick(self) -> list[StoredLane]:
        found = self._lanes()
        for lane in [lane for lane in found if lane.languages is None]:
            if classes := self._site.classes(lane.hardware):
                lanes.resolve(self._database, lane, classes)
                found = self._lanes()
        for lane in found:
            starts = lane.languages is not None and lane.id not in self._tasks and self._is_open(lane)
            if lane.languages is not None and (starts or lane.hardware not in self._peers):
                self._peers[lane.hardware] = Peer(Archive(self._database, lane), lane.languages, exploring=starts)
            if starts:
                self._tasks[lane.id] = asyncio.create_task(self._run_lane(lane))
            if lane.id in self._tasks or lane.languages is None:
                self._report(lane)
        return found

    def _report(self, lane: StoredLane) -> None:
        absence = self._site.absence(lane.hardware, lane.languages is not None)
        if peer := self._peers.get(lane.hardware):
            peer.has_workers = absence is None
        state = "waiting" if absence else "running" if lane.id in self._tasks else "queued"
        seconds = self._runs[lane.id].seconds() if lane.id in self._runs else lane.seconds
        if (state, absence or "") != (lane.state, lane.reason) or seconds > lane.seconds + 1:
            lanes.note(self._database, lane.id, state=state, reason=absence or "", seconds=seconds)

    async def _pause(self) -> None:
        if not self._tasks:
            await asyncio.sleep(TICK_SECONDS)
            return
        await asyncio.wait(self._tasks.values(), timeout=TICK_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        for lane_id in [lane_id for lane_id, task in self._tasks.items() if task.done()]:
            self._tasks.pop(lane_id).result()

    async def _run_lane(self, lane: StoredLane) -> None:
        search = self._shared.search
        with self._site.executor(search.problem, lane.hardware, search.priority) as executor:
            run = self._runs[lane.id] = LaneRun(self._shared, lane, executor, self._peers)
            try:
                state, reason, best = await run.run()
            except Outage:
                raise
            except Exception as error:
                self.errors.append(error)
                said = str(error) if isinstance(error, InputError) else f"it failed with {type(error).__name__}, a bug"
                state, reason, best = "failed", said, None
            finally:
                self._peers[lane.hardware].exploring = False
            lanes.end(self._database, lane.id, state, reason, best.id if best else None, run.seconds())


def _outcome(found: Sequence[StoredLane]) -> tuple[State, str]:
    """A search has failed only if all its lanes have."""
    order: tuple[State, ...] = ("cancelled", "waiting", "finished", "failed")
    state = min((lane.state for lane in found), key=order.index)
    if len({lane.reason for lane in found}) == 1:
        return state, found[0].reason
    return state, "; ".join(f"on {lane.hardware}, {lane.reason}" for lane in found)
