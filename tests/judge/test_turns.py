"""What a judge does on the device stays out of other judges' timings."""

import contextlib
import fcntl
import itertools
import os
import threading
import time

import pytest

from tests.judging import judge_of, problem
from workers.devices.detection import device_lock

TIMING_SECONDS = 2
TUNING = f"""
import time

@torch.compiler.assume_constant_result
def tune():
    from torch._inductor.runtime.benchmarking import benchmarker

    def slow():
        time.sleep({TIMING_SECONDS / 2})

    benchmarker.benchmark(slow, device="DEVICE", warmup=1, rep=1)

@torch.compiler.disable
def work(x):
    time.sleep(0.02)
    return x + 1
"""


@contextlib.contextmanager
def watching(device):
    """Gives the longest that others held the lock, as `shared` and as `exclusive`."""
    lock, seen, longest, done = device_lock(device), [], {}, threading.Event()

    def can(kind):
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, kind | fcntl.LOCK_NB)
            fcntl.flock(lock, fcntl.LOCK_UN)
            return True

    def watch():
        while not done.wait(0.005):
            seen.append(
                ("free" if can(fcntl.LOCK_EX) else "shared" if can(fcntl.LOCK_SH) else "exclusive", time.time())
            )

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield longest
    finally:
        done.set()
        watcher.join()
        os.close(lock)
    for state, run in itertools.groupby(seen, key=lambda pair: pair[0]):
        times = [moment for _, moment in run]
        longest[state] = max(longest.get(state, 0), times[-1] - times[0])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_vetting_shares_the_lock_and_inductors_timings_have_it_alone(home, device):
    forward = "if torch.compiler.is_compiling():\n    tune()\nreturn work(x)"
    with contextlib.ExitStack() as stack:
        with watching(device) as vetting:
            judge = stack.enter_context(judge_of(problem(forward, top=TUNING.replace("DEVICE", device)), home, device))
        with watching(device) as compiling:
            assert "compile" in judge.baselines("compile").time_ms
    assert vetting["shared"] > 0.05
    assert compiling["exclusive"] > TIMING_SECONDS / 2
