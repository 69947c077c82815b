"""How often a firing's check raises a false alarm, and how often it catches a planted slowdown, on real timings.

python -m benchmarks.nightly_alarms --device cuda --tokens 4096 --slowdown 0.05
python -m benchmarks.nightly_alarms --device cpu --tokens 256 --slowdown 0.25
"""

import argparse
import asyncio
import collections
import functools
import statistics
import string
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kernelgrove import Problem, Verdict
from kernelgrove.nightly import REGRESSIONS, Assessment
from search_service.nightly import assessment
from workers.jobs import Confirm
from workers.local import LocalExecutor

HERE = Path(__file__).resolve().parent
SCHEDULES, UNCHANGED, PLANTED = 10, 10, 2
"""Each schedule begins with one confirmation, as from a search. Its unchanged and slowed firings then come mixed."""


def template(name: str, /, **values: object) -> str:
    return string.Template((HERE / "templates" / f"{name}.py.txt").read_text()).substitute(values)


async def slowed(executor: LocalExecutor, source: str, tokens: int, slowdown: float) -> str:
    """The same kernel, with as many rows done twice as cost that much in the same rounds."""
    rows, calibrations = max(slowdown * tokens, 1), 14 if executor.device == "cpu" else 4

    def planted() -> str:
        if executor.device == "cpu":
            return source + template("slowed", rows=round(rows))
        # In the same launch, since a second one alone costs 9% at 4,096 tokens.
        wrapping = source.replace("tl.program_id(0)", f"tl.program_id(0) % {tokens}")
        return wrapping.replace("len(x) // ROWS", f"len(x) + {round(rows)}")

    async def measured() -> float:
        verdict = await executor.judge(Confirm(source=source, baselines=(), rivals={"planted": planted()}))
        if "planted" not in verdict.speedup:
            raise SystemExit(f"a kernel failed its confirmation: {verdict.reason or verdict.notes}")
        return verdict.speedup["planted"] - 1

    for step in range(1, calibrations + 1):
        rows = max(rows + (slowdown - await measured()) * tokens / step, 1)  # Ever smaller steps average the noise out.
    found = statistics.median([await measured() for _ in range(calibrations // 2)])
    print(f"the planted kernel is {found:.1%} slower in the same rounds", flush=True)
    return planted()


async def main(options: argparse.Namespace, home: Path) -> None:
    problem = Problem.load(HERE.parent / "examples" / "add_rmsnorm.py", {"tokens": options.tokens})
    source = template(f"add_rmsnorm_{'cpp' if options.device == 'cpu' else 'triton'}", name="add_rmsnorm")
    async with LocalExecutor(problem, home, options.device) as executor:
        hardware = (await executor.vet()).hardware
        planted = await slowed(executor, source, options.tokens, options.slowdown)
        usual: list[Sequence[Verdict]] = [[await executor.judge(Confirm(source=source))] for _ in range(SCHEDULES)]
    threshold = assessment.usual_threshold(hardware.name)
    found: dict[str, list[Assessment]] = {source: [], planted: []}
    slots = asyncio.Semaphore(1 if options.device == "cpu" else 3)  # A runner starts while another has the GPU.

    async def fire(executor: LocalExecutor, night: int, schedule: int) -> None:
        async with slots:
            for kernel in (planted, source) if (night - schedule) % (UNCHANGED // PLANTED) == 0 else (source,):
                confirm = functools.partial(executor.judge, Confirm(source=kernel))
                found[kernel].append(latest := await assessment.examine(confirm, usual[schedule], threshold))
            usual[schedule] = assessment.next_usual(usual[schedule], latest)

    for night in range(UNCHANGED):
        async with LocalExecutor(problem, home, options.device) as executor:  # Each night has a new judge.
            await asyncio.gather(*(fire(executor, night, schedule) for schedule in range(SCHEDULES)))
        print(f"night {night + 1}: " + "; ".join(_counts(some) for some in found.values()), flush=True)
    print(f"{hardware.name}, {hardware.versions}, threshold {threshold:.1%}")
    for name, some in zip(("unchanged", "planted"), found.values(), strict=True):
        slowdowns, times = [one.slowdown or 0 for one in some], [1e3 * (one.time_ms or 0) for one in some]
        print(
            f"{name}: {sum(one.condition in REGRESSIONS for one in some)} alarms in {len(some)} firings; "
            f"slowdowns from {min(slowdowns):.3f} to {max(slowdowns):.3f}, median {statistics.median(slowdowns):.3f}; "
            f"times from {min(times):.0f} to {max(times):.0f} µs; "
            f"{sum(len(one.verdicts) for one in some)} confirmations"
        )
    if options.save:
        options.save.write_text("\n".join(one.model_dump_json() for some in found.values() for one in some))


def _counts(some: Sequence[Assessment]) -> str:
    return ", ".join(f"{count} {name}" for name, count in collections.Counter(one.condition for one in some).items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cpu", "cuda"), required=True)
    parser.add_argument("--tokens", type=int, required=True)
    parser.add_argument("--slowdown", type=float, required=True)
    parser.add_argument("--save", type=Path, help="a file for each firing's assessment, as JSON Lines")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(parser.parse_args(), Path(folder)))
