"""How fast, how steady and how lean the judge is, on add_rmsnorm with every screening check on.

python benchmarks/judge_speed.py --device cuda
python benchmarks/judge_speed.py --device cpu --tokens 32
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import statistics
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

import psutil

from kernelgrove import Kernel, Problem, Verdict
from workers.jobs import Confirm, Screen
from workers.local import LocalExecutor

HERE = Path(__file__).resolve().parent
PARTS = ("new", "variants", "memory", "itself")
REPEATS = 30


class Benchmark:
    def __init__(self, executor: LocalExecutor, runners: int) -> None:
        self.executor, self.gpu = executor, executor.device != "cpu"
        self._slots = asyncio.Semaphore(runners)
        self._names = (f"add_rmsnorm_{number}" for number in itertools.count())

    def new_kernel(self) -> Kernel:
        """A source that no runner and no compile cache has seen."""
        template = (HERE / "templates" / f"add_rmsnorm_{'triton' if self.gpu else 'cpp'}.py.txt").read_text()
        return Kernel(source=string.Template(template).substitute(name=next(self._names)))

    def variants(self) -> list[Kernel]:
        kernel = self.new_kernel()
        return [
            kernel.variant(dict(zip(kernel.tune, values, strict=True)))
            for values in itertools.product(*kernel.tune.values())
        ]

    async def screen(self, kernels: Sequence[Kernel]) -> tuple[list[Verdict], float]:
        async def one(kernel: Kernel) -> Verdict:
            async with self._slots:
                verdict = await self.executor.judge(Screen(source=kernel.source))
            if verdict.status != "correct" or verdict.calls < 10:
                raise SystemExit(f"a kernel was {verdict.status} after {verdict.calls} calls: {verdict.reason}")
            return verdict

        began = time.perf_counter()
        verdicts = await asyncio.gather(*map(one, kernels))
        return verdicts, time.perf_counter() - began

    def fresh_process_seconds(self) -> float:
        with tempfile.TemporaryDirectory() as folder:
            problem, kernel = Path(folder, "problem.py"), Path(folder, "kernel.py")
            problem.write_text(self.executor.problem.source)
            command = [sys.executable, str(HERE / "fresh_process.py"), str(problem), str(kernel), self.executor.device]
            seconds = []
            for _ in range(4):
                kernel.write_text(self.new_kernel().source)
                began = time.perf_counter()
                subprocess.run(
                    command, env={**os.environ, "TRITON_CACHE_DIR": folder}, check=True, stdout=subprocess.DEVNULL
                )
                seconds.append(time.perf_counter() - began)
        return statistics.median(seconds[1:])  # The first also builds Triton's driver and launcher.

    async def new(self) -> None:
        fresh = self.fresh_process_seconds()
        verdicts, seconds = await self.screen([self.new_kernel() for _ in range(64 if self.gpu else 30)])
        rate = len(verdicts) / seconds
        print(f"new kernels: {rate:.2f} a second; a fresh process each: {1 / fresh:.3f} a second; {rate * fresh:.1f}×")

    async def variant_rate(self) -> None:
        variants = self.variants()
        verdicts, seconds = await self.screen(variants)
        held = 1e3 * statistics.median(verdict.device_seconds for verdict in verdicts)
        print(f"{len(variants)} variants: {len(variants) / seconds:.1f} a second; each held the device {held:.0f} ms")

        variants = self.variants()
        same = variants[len(variants) // 2]
        stride = max(len(variants) // REPEATS, 1)
        mixed = [
            kernel for start in range(REPEATS) for kernel in (same, *variants[start * stride : (start + 1) * stride])
        ]
        verdicts, _ = await self.screen(mixed)
        times = [verdict.time_ms or 0 for kernel, verdict in zip(mixed, verdicts, strict=True) if kernel is same][
            :REPEATS
        ]
        cuts, middle = statistics.quantiles(times, n=20, method="inclusive"), statistics.median(times)
        spread = f"{cuts[0] / middle - 1:+.2%} to {cuts[-1] / middle - 1:+.2%}"
        print(f"one kernel {len(times)} times under that load: median {middle:.4f} ms; 5th to 95th percentile {spread}")

    async def memory(self, count: int) -> None:
        done = 0
        while done < count:
            verdicts, seconds = await self.screen(self.variants()[: count - done])
            done += len(verdicts)
            print(f"after {done} kernels ({len(verdicts) / seconds:.1f} a second): {self._memory_in_use()}")

    def _memory_in_use(self) -> str:
        host = 0
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                host += process.memory_full_info().pss
        query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader"]
        device = f", device {subprocess.check_output(query, text=True).splitlines()[0]}" if self.gpu else ""
        return f"host {host >> 20} MiB{device}"

    async def itself(self, tries: int) -> None:
        source = self.new_kernel().source
        slots = asyncio.Semaphore(3 if self.gpu else 1)

        async def one() -> Verdict:
            async with slots:
                verdict = await self.executor.judge(Confirm(source=source, rivals={"itself": source}))
            low, high = verdict.speedup_interval["itself"]
            print(f"  {verdict.speedup['itself']:.4f} ({low:.4f} to {high:.4f})")
            return verdict

        verdicts = await asyncio.gather(*(one() for _ in range(tries)))
        intervals = [verdict.speedup_interval["itself"] for verdict in verdicts]
        held, width = (
            sum(low <= 1 <= high for low, high in intervals),
            statistics.median(high - low for low, high in intervals),
        )
        print(f"confirmed against itself: {held} of {tries} intervals hold 1.0; median width {width:.2%}")


async def main(options: argparse.Namespace) -> None:
    problem = Problem.load(
        HERE.parent / "examples" / "add_rmsnorm.py", {"tokens": options.tokens} if options.tokens else {}
    )
    with tempfile.TemporaryDirectory() as home:
        async with LocalExecutor(problem, Path(home), options.device) as executor:
            vetted = await executor.vet()
            print(f"{vetted.hardware.name}, {vetted.runners} runners, {vetted.hardware.versions}")
            benchmark = Benchmark(executor, vetted.runners)
            await benchmark.screen([benchmark.new_kernel()])
            parts: tuple[Callable[[], Awaitable[None]], ...] = (
                benchmark.new,
                benchmark.variant_rate,
                lambda: benchmark.memory(options.kernels),
                lambda: benchmark.itself(options.tries),
            )
            for name, part in zip(PARTS, parts, strict=True):
                if name in options.parts:
                    await part()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cpu", "cuda"), required=True)
    parser.add_argument("--tokens", type=int, help="in place of the problem's full size")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--kernels", type=int, default=2000, help="for the memory part")
    parser.add_argument("--tries", type=int, default=20, help="of a kernel against itself")
    asyncio.run(main(parser.parse_args()))
