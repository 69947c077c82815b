"""The executor that measures on this host, through a fork server and its judge."""

import asyncio
import contextlib
import itertools
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path
from typing import Self, TypeVar

from kernelgrove import InputError, Kernel, Problem, Verdict
from workers import resources
from workers.jobs import (
    INCLUDED_FOLDER,
    PROBLEM_FILE,
    Answer,
    Baselines,
    Confirm,
    Job,
    JudgeError,
    MeasureBaselines,
    Parsed,
    Request,
    Screen,
    Start,
    Vet,
    Vetted,
)
from workers.sandbox.policy import clean_environment
from workers.sandbox.supervisor import Exit

VETTING_SECONDS = 900
MAX_ANSWER_BYTES = 64 << 20
Result = TypeVar("Result")


class _Judge:
    """One fork server's life. Request 0 is always the vetting."""

    def __init__(
        self,
        process: asyncio.subprocess.Process,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        scratch: Path,
    ) -> None:
        self.process, self._scratch = process, scratch
        self._reader, self._writer = streams
        self._numbers = itertools.count()
        self._waiting: dict[int, asyncio.Future[Answer]] = {}
        self._listener = asyncio.create_task(self._listen())
        self._ending: Answer | None = None
        self.broken = False

    async def ask(self, job: Job) -> Answer:
        if self._ending:
            return self._ending
        kernel = Kernel(source=job.source) if isinstance(job, Screen) else None
        parsed = Parsed(fault=kernel.fault, family=kernel.family, tunable=bool(kernel.tune)) if kernel else None
        request = Request(id=next(self._numbers), job=job, kernel=parsed)
        self._waiting[request.id] = asyncio.get_running_loop().create_future()
        self._writer.write(request.model_dump_json().encode() + b"\n")
        return await self._waiting[request.id]

    async def _listen(self) -> None:
        with contextlib.suppress(ConnectionError, ValueError):
            while line := await self._reader.readline():
                answer = Answer.model_validate_json(line)
                if (future := self._waiting.pop(answer.id, None)) and not future.done():
                    future.set_result(answer)
        self._writer.close()
        assert self.process.stdout
        said = (await self.process.stdout.read()).decode(errors="replace").strip().rpartition("\n")[2]
        try:
            ending = f"the judge {Exit.model_validate_json(said).describe()}"
            self._ending = Answer(id=0, failure=ending, refusal=ending if 0 in self._waiting else None)
        except ValueError:
            self._ending = Answer(id=0, failure=f"the judge stopped: {said or 'it gave no reason'}")
        if self._ending.refusal:
            self._ending = Answer(id=0, refusal=f"while it ran the problem's own code, {self._ending.refusal}")
        for future in self._waiting.values():
            if not future.done():
                future.set_result(self._ending)

    async def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()
        await self.process.wait()
        await self._listener
        shutil.rmtree(self._scratch, ignore_errors=True)  # A fork server that was killed could not.


class LocalExecutor:
    stalled_seconds = 0.0

    def __init__(
        self, problem: Problem, home: Path, device: str = "auto", runners: int | None = None, memory_share: float = 1
    ) -> None:
        self._memory_share = memory_share
        self.problem, self.home, self.device, self.runners = problem, home.resolve(), device, runners
        self._judge: _Judge | None = None
        self._vetted: Vetted | None = None
        self._skipped_variants: tuple[str, ...] = ()
        self._starting = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._judge:
            await self._judge.close()

    @property
    def pid(self) -> int | None:
        """The fork server's: every process of the judge's descends from it."""
        return self._judge.process.pid if self._judge else None

    @property
    def capacity(self) -> int:
        return self._vetted.runners if self._vetted else 1

    def turn_to(self, problem: Problem) -> None:
        """Between jobs. The next one ends the present judge, unless that has this problem already."""
        if problem.digest != self.problem.digest:
            self._vetted, self._skipped_variants = None, ()
        self.problem = problem

    async def vet(self) -> Vetted:
        return (await self._ready())[1]

    async def baselines(self, job: MeasureBaselines) -> Baselines:
        return await self._run(job, Baselines)

    async def judge(self, job: Screen | Confirm) -> Verdict:
        try:
            return await self._run(job, Verdict)
        except JudgeError as error:
            return Verdict(
                status="error", reason=str(error), hardware=self._vetted.hardware.name if self._vetted else ""
            )

    async def _run(self, job: Job, kind: type[Result]) -> Result:
        """A failure of ours is tried once more, on a new judge."""
        judge, _ = await self._ready()
        if (answer := await judge.ask(job)).failure:
            judge.broken = True
            answer = await (await self._ready())[0].ask(job)
        return self._result(answer, kind)

    def _result(self, answer: Answer, kind: type[Result]) -> Result:
        if answer.refusal:
            raise InputError(f"{self.problem.name}: {answer.refusal}")
        if not isinstance(answer.result, kind):
            raise JudgeError(answer.failure)
        return answer.result

    async def _ready(self) -> tuple[_Judge, Vetted]:
        async with self._starting:
            while not (self._judge and self._vetted and not self._judge.broken):
                if self._judge:
                    await self._judge.close()
                self._judge = await self._launch()
                self._judge.broken = True
                try:
                    answer = await asyncio.wait_for(self._judge.ask(Vet()), VETTING_SECONDS)
                except TimeoutError:
                    raise InputError(
                        f"{self.problem.name}: vetting took over {VETTING_SECONDS} s; use smaller sizes"
                    ) from None
                if answer.poisoned_by and answer.poisoned_by not in self._skipped_variants:
                    self._skipped_variants += (answer.poisoned_by,)
                    continue
                self._vetted, self._judge.broken = self._result(answer, Vetted), False
            return self._judge, self._vetted

    async def _launch(self) -> _Judge:
        scratch = Path(tempfile.mkdtemp(prefix="kernelgrove-")).resolve()
        ours, theirs = socket.socketpair()
        start = Start(
            scratch=scratch,
            cache=self.home / "cache",
            private=(self.home, Path.home().resolve(), Path.cwd()),
            problem_digest=self.problem.digest,
            tolerance=self.problem.tolerance,
            device=self.device,
            runners=self.runners,
            memory_share=self._memory_share,
            skipped_variants=self._skipped_variants,
            descriptor=theirs.fileno(),
        )
        try:
            _ship(self.problem, scratch / "shipped")
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "workers", "forkserver", start.model_dump_json()),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                cwd=scratch,
                env=judge_environment(),
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for us: the judge still has to confirm the best kernel.
            )
        except BaseException:
            shutil.rmtree(scratch, ignore_errors=True)
            raise
        finally:
            theirs.close()
        return _Judge(process, await asyncio.open_unix_connection(sock=ours, limit=MAX_ANSWER_BYTES), scratch)


def _ship(problem: Problem, folder: Path) -> None:
    included = folder / INCLUDED_FOLDER
    included.mkdir(parents=True)
    (folder / PROBLEM_FILE).write_text(problem.source, encoding="utf-8")
    for name, content in problem.includes.items():
        if not (path := (included / name).resolve()).is_relative_to(included):
            raise InputError(f"the included file {name!r} lies outside the problem's folder")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def judge_environment() -> dict[str, str]:
    environment = clean_environment(os.environ)
    paths = [os.path.abspath(entry) for entry in environment.pop("PYTHONPATH", "").split(os.pathsep) if entry]
    if not (ours := Path(__file__).parents[1]).is_relative_to(sys.prefix):
        paths.insert(0, str(ours))
    return {
        "OMP_NUM_THREADS": str(resources.threads()),
        "DPCPP_CPU_NUM_CUS": environment.get("OMP_NUM_THREADS", str(resources.threads())),
        **environment,
        "PYTHONPATH": os.pathsep.join(paths),
        "HOME": str(Path.home()),
        "TMPDIR": tempfile.gettempdir(),
        # Idle OpenMP threads spin for about a millisecond: long enough to be awake when a kernel needs them,
        # and not so long that the judge's own get in its way.
        "GOMP_SPINCOUNT": "40000",
        "KMP_BLOCKTIME": "0",
        "OPENBLAS_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        # A tensor that is cut from a larger cached block keeps all of that block from other processes.
        "PYTORCH_ALLOC_CONF": "max_split_size_mb:1024",
    }
