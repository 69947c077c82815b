"""The runners that the judge trusts: eager, torch.compile, max-autotune, the control, and an idle one."""

import contextlib
import random
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal

from kernelgrove.verdict import BASELINES, Baseline
from workers import resources
from workers.jobs import Baselines, MeasureBaselines
from workers.judge import timing
from workers.judge.arena import Arena
from workers.judge.bench import Bench
from workers.judge.contender import Contender
from workers.judge.draws import Draw
from workers.judge.runners import Allowance
from workers.judge.timing import Sample
from workers.runner.messages import ExtractSeed, Fault, Load, Reply

Name = Baseline | Literal["control", "idle", "rewritten"]
COMPILE_SECONDS = 1200
ROUNDS = 10
LONG_ROUND_MS = 1000


class Trusted:
    """Each starts when it is first needed, and lives as long as the judge. They share one arena."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        layout = bench.task.layout.model_copy(update={"slots": bench.batch})
        self._arena = bench.turn(lambda: Arena(bench.device, layout, bench.reference))
        self._started: dict[Name, Future[Contender]] = {}
        # With little memory they start one by one: each first call needs the reference's whole working set.
        self._threads = ThreadPoolExecutor(1 if bench.task.tight_memory else 5)
        self._lock = threading.Lock()
        self._calibrating = threading.Lock()
        self._overhead: float | None = None

    def begin(self, names: Sequence[Name]) -> dict[Name, Future[Contender]]:
        """One that found no memory starts again: others may have held it only for a while."""
        with self._lock:
            for name in names:
                start = self._started.get(name)
                if not start or (start.done() and resources.lacked_memory(str(start.exception()))):
                    self._started[name] = self._threads.submit(self._start, name)
            return {name: self._started[name] for name in names}

    def ready(self, names: Sequence[Name]) -> tuple[dict[str, Contender], list[str]]:
        """Those that run, and a warning for each that does not."""
        contenders: dict[str, Contender] = {}
        warnings = []
        for name, start in self.begin(names).items():
            try:
                contenders[name] = start.result()
            except Fault as fault:
                if name == "idle":
                    raise RuntimeError(f"the idle runner failed: {fault.reason}") from None
                warnings.append(f"the baseline `{name}` failed and is left out: {_gist(fault.reason)}")
        return contenders, warnings

    def _start(self, name: Name) -> Contender:
        contender = Contender(self.bench, trusted_arena=self._arena)
        try:
            contender.load(Load(what="eager" if name == "control" else name), COMPILE_SECONDS)
        except Fault:
            contender.close()
            raise
        contender.allowance = Allowance(float("inf"))
        return contender

    def overhead_ms(self) -> float:
        """What a single round costs on the judge's clock."""
        with self._calibrating:
            if self._overhead is None:
                self._overhead = timing.overhead_ms(
                    self._time(self.ready(["idle"])[0])["idle"], self.bench.device.staged
                )
        return self._overhead

    def measure(self, job: MeasureBaselines) -> Baselines:
        self.begin(names := job.names)
        rewriting = job.rewrite and self.bench.findings.work.rewritable
        compiling = self._threads.submit(self._start, "rewritten") if rewriting else None
        contenders, warnings = self.ready(names)
        rewritten = self._seed_of(compiling) if compiling else Reply()
        warnings += [f"no seed from the rewritten module: {note}" for note in rewritten.notes]
        times = {name: timing.median_ms(samples) for name, samples in self._time(contenders).items()}
        seeds = []
        for name in names:
            if name != "eager" and name in contenders:
                reply = self._extract(contenders[name])
                seeds += [reply.seed] if reply.seed else []
                warnings += [f"no seed from {BASELINES[name]}: {note}" for note in reply.notes]
        return Baselines(time_ms=times, seeds=tuple(seeds), rewritten=rewritten.seed, warnings=tuple(warnings))

    def _seed_of(self, compiling: Future[Contender]) -> Reply:
        try:
            with contextlib.closing(compiling.result()) as contender:
                return self._extract(contender)
        except Fault as fault:
            return Reply(notes=(_gist(fault.reason),))

    def _extract(self, contender: Contender) -> Reply:
        def work() -> Reply:
            draw = self.bench.pool.after(-1)
            self.bench.relieve()
            self._arena.reveal([draw])
            self.bench.device.synchronize()
            return contender.runner.ask(ExtractSeed(arguments=draw.inputs.skeleton), Allowance(COMPILE_SECONDS))

        try:
            return self.bench.turn(work, [contender.runner])
        except Fault as fault:
            return Reply(notes=(fault.reason.partition("\n")[0],))

    def _time(self, contenders: Mapping[str, Contender]) -> dict[str, list[Sample]]:
        def rounds() -> dict[str, list[Sample]]:
            samples: dict[str, list[Sample]] = {name: [] for name in contenders}
            draw = self.bench.pool.after(-1)
            for number in range(ROUNDS):
                spent = 0.0
                for name, sample in one_round(contenders, [draw]):
                    samples[name].append(sample)
                    spent += sample.wall_ms
                if number >= 2 and spent > LONG_ROUND_MS:
                    break
            return samples

        return self.bench.turn(rounds, [contender.runner for contender in contenders.values()])


def _gist(reason: str) -> str:
    """A compiler's complaint comes after a long command line."""
    lines = reason.splitlines()
    return " ".join([lines[0], *[line for line in lines[1:] if re.search(r"[Ee]rror:|cannot", line)][:3]])[:400]


def one_round(
    contenders: Mapping[str, Contender], draws: Sequence[Draw], placement: int | None = None
) -> Iterator[tuple[str, Sample]]:
    """Each in turn on the same inputs, in a new order, while the others stand still."""
    for name in random.sample(list(contenders), len(contenders)):
        try:
            sample = contenders[name].call(draws, placement=placement)
        except Fault as fault:
            if contenders[name].trusted:
                raise RuntimeError(f"the baseline `{name}` failed while it was timed: {fault.reason}") from None
            raise
        contenders[name].runner.pause()
        yield name, sample
