"""What a search's package keeps of each shape's best kernel, and what it adds on the host.

python -m benchmarks.export_speed SEARCH

Run it on the hardware that the search used. `speed` is timed as the judge does: with flushed caches, and on a GPU
without the host's time. `host` is what a call takes to return, beside the very kernel that the package chose.
"""

import argparse
import fcntl
import importlib
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from archive import open_database, searches, summaries
from kernelgrove.runtime import modules
from kernelgrove.shapes import label
from search_service import export
from search_service.cli import results
from search_service.export import contents
from search_service.settings import load_settings
from workers.devices import Device, open_device
from workers.devices.detection import choose_device, device_lock

ROUNDS, BURST = 200, 10
Call = Callable[[], object]


def imported(folder: Path, source: str) -> Any:
    """From a file, which Triton needs."""
    (folder / f"{(name := f'source{len(list(folder.iterdir()))}')}.py").write_text(source)
    importlib.invalidate_caches()
    return importlib.import_module(name)


def device_us(device: Device, call: Call) -> float:
    device.flush_cache()
    device.head_start(0.5)
    start = device.mark()
    call()
    end = device.mark()
    device.synchronize()
    return 1e3 * device.elapsed_ms(start, end)


def host_us(device: Device, call: Call) -> float:
    device.synchronize()
    began = time.perf_counter()
    for _ in range(BURST):
        call()
    return 1e6 * (time.perf_counter() - began) / BURST


def medians(device: Device, timer: Callable[[Device, Call], float], calls: Mapping[str, Call]) -> dict[str, float]:
    times = {name: [timer(device, call)] for name, call in calls.items()}
    for _ in range(ROUNDS):
        for name in random.sample(list(calls), len(calls)):
            times[name].append(timer(device, calls[name]))
    return {name: statistics.median(own[1:]) for name, own in times.items()}


def calls_of(classes: Mapping[str, Any], problem: Any, device: torch.device) -> dict[str, Call]:
    """All on the same weights and inputs."""
    arguments, inputs = list(problem.get_init_inputs()), modules.on_device(problem.get_inputs, [], device)
    state = modules.build(problem.Model, arguments, device, training=False).state_dict()

    def call_of(kind: Any) -> Call:
        (module := modules.build(kind, arguments, device, training=False)).load_state_dict(state)
        return lambda: module(*inputs)

    return {name: call_of(kind) for name, kind in classes.items()}


def main(options: argparse.Namespace, folder: Path) -> None:
    database = open_database(load_settings(None, {"home": options.home}).open_home())
    search, problem = summaries.one(database, options.search), searches.load(database, options.search).problem
    results.write_files(folder, export.package(database, search.id, "exported", "pip")[1])
    sys.path.insert(0, str(folder))
    package, device = importlib.import_module("exported"), open_device(where := choose_device(options.device))
    fcntl.flock(device_lock(where), fcntl.LOCK_EX)
    print(
        f"{device.describe().name}: {len({row.kernel_id for one in search.dispatch for row in one.rows}) or 1} kernels"
    )
    for served in contents.of(database, search):
        for lane in served.lanes:
            assert lane.best
            sources = {"best": lane.best.source, "chosen": served.source}
            classes = {name: imported(folder, source).ModelNew for name, source in sources.items()}
            sized = imported(folder, problem.at(lane.sizes).source)
            calls = calls_of(classes | {"package": package.ModelNew}, sized, device.torch_device)
            speed, host = (medians(device, timer, calls) for timer in (device_us, host_us))
            print(
                f"{label(lane.sizes)}: speed {speed['best'] / speed['package']:.1%} of {speed['best']:.1f} µs; "
                f"host {host['package'] - host['chosen']:+.1f} µs on {host['chosen']:.1f} µs"
            )
    if set(package.calls) != {"kernel"}:
        raise SystemExit(f"the package fell back: {dict(package.calls)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("search")
    parser.add_argument("--home", type=Path)
    parser.add_argument("--device", default="auto")
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        main(parser.parse_args(), Path(name))
