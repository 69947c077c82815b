"""The judges that a worker has open, one for each problem. All of this runs on one event loop."""

import asyncio
import collections
from collections.abc import Callable
from typing import Protocol

from kernelgrove import InputError, Problem, Verdict
from workers.fleet.protocol import Assignment
from workers.jobs import Answer, Baselines, Executor, Job, JudgeError, MeasureBaselines, Vet, Vetted

SECOND_SHARE = 0.5


class Closable(Executor, Protocol):
    async def __aexit__(self, *_: object) -> None: ...


class Judges:
    def __init__(self, hardware: str, open_executor: Callable[[Problem, float], Closable]) -> None:
        """`open_executor` also takes the share of the free memory to plan with."""
        self._hardware, self._open_executor = hardware, open_executor
        self._open: dict[str, Closable] = {}
        self._busy: collections.Counter[str] = collections.Counter()
        self._changing = asyncio.Lock()

    @property
    def problems(self) -> tuple[str, ...]:
        return tuple(self._open)

    async def run(self, assignment: Assignment, fetch: Callable[[], Problem]) -> Answer:
        digest = assignment.problem
        self._busy[digest] += 1
        try:
            if assignment.close:
                await self.close(assignment.close)
            async with self._changing:
                if digest not in self._open:
                    problem = await asyncio.to_thread(fetch)
                    self._open[digest] = self._open_executor(problem, SECOND_SHARE if self._open else 1)
            return Answer(id=0, result=await self._do(self._open[digest], assignment.job))
        except InputError as error:
            return Answer(id=0, refusal=str(error))
        except JudgeError as error:
            return Answer(id=0, failure=str(error))
        finally:
            self._busy -= collections.Counter([digest])

    async def close(self, digest: str) -> None:
        """This also ends the kernels of jobs that were dropped. A problem that has live jobs stays open."""
        async with self._changing:
            if not self._busy[digest] and (executor := self._open.pop(digest, None)):
                await asyncio.shield(executor.__aexit__())

    async def _do(self, executor: Executor, job: Job) -> Vetted | Baselines | Verdict:
        """A judge knows nothing of the label in the worker's class."""
        if isinstance(job, Vet):
            vetted = await executor.vet()
            return vetted.model_copy(update={"hardware": vetted.hardware.model_copy(update={"name": self._hardware})})
        if isinstance(job, MeasureBaselines):
            return await executor.baselines(job)
        verdict = await executor.judge(job)
        if verdict.status == "error":
            raise JudgeError(verdict.reason)
        return verdict.model_copy(update={"hardware": self._hardware})
