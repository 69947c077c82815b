"""A real judge behind blocking calls, and small problems and kernels made from one line each."""

import asyncio
import contextlib
import textwrap
import time
from pathlib import Path

import psutil

from kernelgrove import Problem
from workers.jobs import Confirm, MeasureBaselines, Screen
from workers.local import LocalExecutor

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests" / "cases"
EXAMPLES = ROOT / "examples"


def _module(name, forward, arguments, init, top):
    return (
        f"import torch\nfrom torch import nn\n{textwrap.dedent(top)}\n\n"
        f"class {name}(nn.Module):\n"
        f"    def __init__(self):\n        super().__init__()\n{textwrap.indent(textwrap.dedent(init), ' ' * 8)}\n\n"
        f"    def forward(self, {arguments}):\n{textwrap.indent(textwrap.dedent(forward), ' ' * 8)}\n"
    )


def problem_text(forward="return 2 * x + 1", inputs="torch.randn(32, 64)", arguments="x", init="", top=""):
    tail = f"\n\ndef get_inputs():\n    return [{inputs}]\n\n\ndef get_init_inputs():\n    return []\n"
    return _module("Model", forward, arguments, init, top) + tail


def problem(*args, **kwargs):
    return Problem(name="test", source=problem_text(*args, **kwargs))


def kernel(forward="return 2 * x + 1", arguments="x", init="", top=""):
    return _module("ModelNew", forward, arguments, init, top)


class Judge:
    def __init__(self, executor, run):
        self.executor, self.run = executor, run
        self.vetted = run(executor.vet())

    def screen(self, source, timeout=60, **options):
        return self.run(self.executor.judge(Screen(source=source, timeout=timeout, **options)))

    def confirm(self, source, timeout=60, **options):
        return self.run(self.executor.judge(Confirm(source=source, timeout=timeout, **options)))

    def baselines(self, *names):
        return self.run(self.executor.baselines(MeasureBaselines(names=names)))


@contextlib.contextmanager
def judge_of(problem, home, device="cpu", runners=None):
    executor = LocalExecutor(problem, home, device, runners)
    with asyncio.Runner() as runner:
        try:
            yield Judge(executor, runner.run)
        finally:
            runner.run(executor.__aexit__())


CPP_KERNEL = '''import torch
from kernelgrove.runtime import cpp

UNROLL = 1
TUNE = {"UNROLL": [1, 2, 4]}
SOURCE = r"""
extern "C" void affine(const float* __restrict x, float* __restrict out, long count) {
    for (long i = 0; i < count; i += UNROLL)
        for (long j = i; j < i + UNROLL; j++) out[j] = 2 * x[j] + 1;
}
"""
library = cpp(SOURCE, {"UNROLL": UNROLL})


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        library.affine(x, out, x.numel())
        return out
'''
"""Solves the default problem."""


def changed(source, old, new):
    assert old in source
    return source.replace(old, new)


def gone(processes):
    deadline = time.monotonic() + 20
    while processes and time.monotonic() < deadline:
        time.sleep(0.05)
        for process in list(processes):
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    continue
            processes.remove(process)
    return not processes
