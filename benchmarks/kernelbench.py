"""Submits each KernelBench problem's reference as its own kernel. It must be correct, with no code of its own.

python benchmarks/kernelbench.py CHECKOUT --device cpu --reduce
python benchmarks/kernelbench.py CHECKOUT --device cuda --every 10
python benchmarks/kernelbench.py CHECKOUT --device cuda --solutions

CHECKOUT is a clone of github.com/ScalingIntelligence/KernelBench.
"""

import argparse
import ast
import asyncio
import collections
import math
import sys
import tempfile
import time
from pathlib import Path

from kernelgrove import InputError, Problem, constants
from search_service.emitters.seeds import reference_kernel
from workers.jobs import Screen
from workers.local import LocalExecutor

ARITHMETIC = (ast.Constant, ast.BinOp, ast.operator, ast.Tuple, ast.List, ast.Load)
SOLUTIONS = {
    "model_new_ex_add.py": "model_ex_add.py",
    "model_new_ex_add_triton.py": "model_ex_add.py",
    "few_shot/model_new_ex_fuse_gelu.py": "few_shot/model_ex_fuse_gelu.py",
    "few_shot/model_new_ex_tiled_matmul.py": "few_shot/model_ex_tiled_matmul.py",
}


def reduced(path: Path, above: int, batch: int | None) -> dict[str, object]:
    """A smaller batch, and each size over `above` pulled towards it by a square root, as a power of two."""

    def shrink(value: object) -> object:
        if isinstance(value, tuple | list):
            return type(value)(map(shrink, value))
        return 2 ** int(math.log2(value * above) / 2) if type(value) is int and value > above else value

    sizes: dict[str, object] = {}
    for name, _, node in constants.assignments(constants.parse(Problem.load(path).source)):
        if node and all(isinstance(part, ARITHMETIC) for part in ast.walk(node)):
            value = eval(ast.unparse(node))
            if (
                small := min(value, batch)
                if name == "batch_size" and batch and isinstance(value, int)
                else shrink(value)
            ) != value:
                sizes[name] = small
    return sizes


async def judge(path: Path, sizes: dict[str, object], device: str, source: str | None = None) -> tuple[str, str]:
    with tempfile.TemporaryDirectory() as home:
        try:
            problem = Problem.load(path, sizes)
            async with LocalExecutor(problem, Path(home), device, runners=1) as executor:
                verdict = await executor.judge(Screen(source=source or reference_kernel(problem).source, timeout=600))
        except InputError as error:
            return "refused", str(error).partition(": ")[2]
    if verdict.status == "correct" and not source and verdict.custom_share:
        return "mislabelled", f"custom_share {verdict.custom_share}"
    return verdict.status, verdict.reason or f"{verdict.time_ms:.4g} ms, custom_share {verdict.custom_share}"


async def judge_reference(path: Path, options: argparse.Namespace) -> tuple[str, str]:
    if not options.reduce:
        return await judge(path, {}, options.device)
    # Whole networks keep their image sizes, but for one that attends over every pixel.
    above = 1024 if path.parent.name == "level3" and path.stem != "31_VisionAttention" else 24
    # Where shrunken sizes do not fit each other, the next way is tried.
    for way in ((above, 2), (above, None), (1 << 62, 2)):
        result = await judge(path, reduced(path, *way), options.device)
        if " raised " not in result[1]:
            break
    return result


async def main(options: argparse.Namespace) -> int:
    outcomes: dict[str, str] = {}
    slots = asyncio.Semaphore(options.jobs)
    short_of_memory = []

    async def run(name: str, path: Path, source: str | None, alone: bool) -> None:
        async with slots:
            began = time.monotonic()
            status, detail = await (
                judge(path, {}, options.device, source) if source else judge_reference(path, options)
            )
        if "memory" in detail and not alone:
            short_of_memory.append((name, path, source))
            return
        outcomes[name] = status
        print(f"{name}\t{status}\t{time.monotonic() - began:.0f} s\t{' '.join(detail.split())[:300]}", flush=True)

    prompts = options.checkout / "src" / "kernelbench" / "prompts"
    work: list[tuple[str, Path, str | None]] = []
    if options.solutions:
        work = [(name, prompts / problem, (prompts / name).read_text()) for name, problem in SOLUTIONS.items()]
    for level in () if options.solutions else options.levels:
        numbered = {
            int(path.name.partition("_")[0]): path for path in options.checkout.glob(f"KernelBench/level{level}/*.py")
        }
        chosen = [
            number
            for number in sorted(numbered)
            if number % options.every == 0 and number in (options.numbers or numbered)
        ]
        work += [(f"level{level}/{numbered[number].stem}", numbered[number], None) for number in chosen]
    await asyncio.gather(*(run(*item, alone=options.jobs == 1) for item in work))
    for item in short_of_memory:
        await run(*item, alone=True)
    print(dict(collections.Counter(outcomes.values())))
    return 0 if outcomes and set(outcomes.values()) <= {"correct", "refused"} else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--device", required=True)
    parser.add_argument("--reduce", action="store_true", help="shrink the sizes, for a CPU")
    parser.add_argument("--levels", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--every", type=int, default=1, help="only problems whose number is a multiple of this")
    parser.add_argument("--numbers", type=int, nargs="+", help="only these problems")
    parser.add_argument("--solutions", action="store_true", help="judge its example solutions instead")
    parser.add_argument(
        "--jobs", type=int, default=1, help="problems at once; one short of memory is tried again alone"
    )
    sys.exit(asyncio.run(main(parser.parse_args())))
