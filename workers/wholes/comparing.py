"""Swaps a package's kernels into the model, checks its output as the judge would, and times it from end to end."""

import copy
import importlib
import itertools
import random
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_leaves_with_path

from kernelgrove.hotspots import Comparison, Order
from workers.judge import float64, timing, tolerance
from workers.judge.timing import Sample
from workers.wholes.whole import Whole

OURS, COMPILED, BOTH = "kernels", "compile", "compile_with_kernels"
WARM_UP = 3
ROUNDS = ((200, 0), (30, 3), (10, 30))
"""Stop at this many rounds once this many seconds have passed."""


def compare(whole: Whole, order: Order) -> Comparison:
    sys.path.insert(0, str(order.folder.parent))
    package, model, notes = importlib.import_module(order.folder.name), whole.model, list[str]()
    shared = {id(tensor): tensor for tensor in itertools.chain(model.parameters(), model.buffers())}
    package.swap(swapped := copy.deepcopy(model, shared))
    expected = _expected(whole, notes)
    found = _compared(swapped(*whole.inputs()), expected)
    calls = dict(package.calls())

    rivals: dict[str, Callable[..., Any]] = {"eager": model, OURS: swapped}
    for name, module in ((COMPILED, model), (BOTH, swapped)) if order.compiled else ():
        try:
            with whole.compiling():
                result = (call := torch.compile(module, dynamic=False))(*whole.inputs())
            rivals[name] = call
        except Exception as error:
            notes.append(f"`{name}` failed and is left out: {type(error).__name__}: {str(error)[:300]}")
            continue
        if name == BOTH:
            found |= {f"{output}, compiled": one for output, one in _compared(result, expected).items()}
    samples = _rounds(whole, rivals)
    times = {name: statistics.median(sample.claimed_ms for sample in own) for name, own in samples.items()}
    speedup = {name: times["eager"] / time_ms for name, time_ms in times.items() if name != "eager"}
    reason = next((one.reason for one in found.values() if one.reason), "")
    return Comparison(
        hardware=whole.device.describe().name,
        matches=not reason,
        reason=reason,
        errors={name: (e.rms, e.rms_limit) for name, one in found.items() if (e := one.error) and e.rms_limit},
        calls=calls,
        time_ms=times,
        speedup=speedup,
        speedup_interval={
            name: timing.interval(ratio, timing.log_ratios(samples["eager"], samples[name]), ())
            for name, ratio in speedup.items()
        },
        notes=tuple(notes),
    )


def _outputs(result: Any) -> dict[str, torch.Tensor]:
    return {f"output{keystr(path)}": leaf for path, leaf in tree_leaves_with_path(result) if torch.is_tensor(leaf)}


def _expected(whole: Whole, notes: list[str]) -> dict[str, tolerance.Expected]:
    """Each operator widens its own arguments, so the weights are never held twice."""
    eager = truth = _outputs(whole.model(*whole.inputs()))
    try:
        inputs = whole.inputs()
        with float64.everything_in_float64():
            truth = _outputs(whole.model(*inputs))
    except Exception as error:
        notes.append(f"the model cannot run in float64 ({type(error).__name__}), so it is held to its own output")
    rule, precision = whole.declared.tolerance, whole.declared.precision
    return {
        name: tolerance.calibrate(name, one, tolerance.stored(truth[name], one), rule, precision, tolerance.OwnError())
        for name, one in eager.items()
    }


def _compared(result: Any, expected: Mapping[str, tolerance.Expected]) -> dict[str, tolerance.Comparison]:
    if not expected or (outputs := _outputs(result)).keys() != expected.keys():
        return {"output": tolerance.Comparison(None, 0, "it returns no tensor, or other ones than before")}
    return {name: tolerance.compare(output, expected[name]) for name, output in outputs.items()}


def _rounds(whole: Whole, rivals: Mapping[str, Callable[..., Any]]) -> dict[str, list[Sample]]:
    for call in WARM_UP * [*rivals.values()]:
        whole.time_ms(call)
    samples, began = {name: list[Sample]() for name in rivals}, time.monotonic()
    while not any(len(samples["eager"]) >= count and time.monotonic() - began >= seconds for count, seconds in ROUNDS):
        for name in random.sample(list(rivals), len(rivals)):
            samples[name].append(Sample(time_ms := whole.time_ms(rivals[name]), time_ms))
    return samples
