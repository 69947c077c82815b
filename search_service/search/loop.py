"""The asynchronous loop: model calls, compilation and measurement overlap, and nothing waits for a generation."""

import asyncio
import collections
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from archive import Archive
from archive.dialogue import Dialogue
from archive.records import Entry, Placement
from kernelgrove import Problem, Verdict
from kernelgrove.kernel import Language
from kernelgrove.search import SearchSpec, State
from search_service.emitters.emitter import Context, Emitter, Room
from search_service.emitters.mutation import Mutation
from search_service.emitters.seeds import Seeds
from search_service.emitters.tuner import Tuner
from search_service.llm.model import Model
from workers.jobs import Executor, Screen, Vetted

MAX_JUDGE_ERRORS = 3


class Observer(Protocol):
    def note(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...

    def activity(self, text: str) -> None:
        """What the search is doing now."""

    def judged(self, entry: Entry, verdict: Verdict, placement: Placement, evaluations: int) -> None: ...


class Loop:
    def __init__(
        self,
        problem: Problem,
        spec: SearchSpec,
        vetted: Vetted,
        archive: Archive,
        executor: Executor,
        model: Model | None,
        observer: Observer,
    ) -> None:
        self._queue = collections.deque(archive.unjudged())
        self._tasks: set[asyncio.Task[None]] = set()
        self._running = self._errors = 0
        self._last_error = ""
        self._observer = observer
        self.warnings: list[str] = []
        self.evaluations = sum(count for status, count in archive.statuses().items() if status != "error")
        self.context = context = Context(
            problem, spec, vetted, archive, Dialogue(archive), executor, self._queue.append, self._spawn, self._warn
        )
        languages: tuple[Language, ...] = (spec.language,) if spec.language else vetted.hardware.languages
        self._mutation = Mutation(context, model, languages) if model else None
        tuner = Tuner(context, model_at_work=self._mutation.at_work if self._mutation else lambda: False)
        # The tuner asks before the model does: a prompt is worth more once its parent is tuned.
        self._emitters: list[Emitter] = [Seeds(context), tuner, *filter(None, [self._mutation])]

    async def run(self, seconds: Callable[[], float], stop: asyncio.Event) -> tuple[State, str]:
        """Until a budget is spent, nothing is left to try, or `stop` is set."""
        budget = self.context.spec.budget
        stopped = asyncio.ensure_future(stop.wait())
        try:
            while True:
                # Without one kernel judged there would be nothing to report, however short the budget.
                remaining = 60 * budget.minutes - seconds() if self.evaluations else None
                if stop.is_set():
                    return "cancelled", "it was interrupted"
                if remaining is not None and remaining <= 0:
                    return "finished", f"the budget of {budget.minutes:g} minutes is spent"
                if self._errors >= MAX_JUDGE_ERRORS:
                    return "failed", f"the judge failed {self._errors} times in a row: {self._last_error}"
                self._step()
                if not self._tasks:
                    return self._ending()
                waited: set[asyncio.Future[Any]] = {stopped, *self._tasks}
                await asyncio.wait(waited, timeout=remaining, return_when=asyncio.FIRST_COMPLETED)
                for task in [task for task in self._tasks if task.done()]:
                    self._tasks.remove(task)
                    task.result()
        finally:
            for future in (stopped, *self._tasks):
                future.cancel()
                with contextlib.suppress(asyncio.CancelledError, Exception):
                    await future

    def _step(self) -> None:
        context = self.context
        for emitter in self._emitters:
            # Kernels past the budget stay in the archive, unjudged, for a run with a larger one.
            left = context.spec.budget.evals - self.evaluations
            judging = min(self._running + len(self._queue), max(left, 0))
            promised = sum(other.promised for other in self._emitters)
            emitter.step(Room(left - judging - promised, context.vetted.runners - judging, judging))
        while self._queue and self._running < context.vetted.runners and not context.compiling_baselines:
            if self.evaluations + self._running >= context.spec.budget.evals:
                break
            self._running += 1
            self._spawn(self._judge(self._queue.popleft()))
        waiting = self._mutation.promised if self._mutation else 0
        doing = ["compiling the baselines"] if context.compiling_baselines else []
        doing += [f"judging {self._running}"] if self._running else []
        doing += [f"waiting for {waiting} {'reply' if waiting == 1 else 'replies'}"] if waiting else []
        self._observer.activity(", ".join(doing))

    def _warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)
            self._observer.warn(text)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(asyncio.create_task(work))

    async def _judge(self, entry: Entry) -> None:
        context = self.context
        job = Screen(source=entry.kernel.source, timeout=context.spec.timeout, elite_ms=context.archive.elite_ms())
        verdict = await context.executor.judge(job)
        placement = context.archive.record(entry.id, verdict, "screen")
        self._running -= 1
        if verdict.status == "error":
            self._errors, self._last_error = self._errors + 1, verdict.reason
            context.warn(verdict.reason)
        else:
            self._errors, self.evaluations = 0, self.evaluations + 1
        if entry.emitter in ("user", "reference") and verdict.status not in ("correct", "error"):
            context.warn(f"the {entry.emitter} kernel was rejected ({verdict.status}): {verdict.reason[:500]}")
        self._observer.judged(entry, verdict, placement, self.evaluations)

    def _ending(self) -> tuple[State, str]:
        if self.evaluations >= self.context.spec.budget.evals:
            return "finished", f"the budget of {self.context.spec.budget.evals} evaluations is spent"
        if self._mutation and self._mutation.unanswered:
            return "waiting", f"{self._mutation.unanswered} prompts wait for replies"
        return "finished", (self._mutation and self._mutation.spent()) or "nothing is left to try"
