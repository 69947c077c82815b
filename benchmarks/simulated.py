"""A device that is not there. Its verdicts are SIMULATED: they come at once, from a hash of the kernel's text.

Run as a module, it is a real Celery worker with this in the place of its judge.
"""

import asyncio
import json
import os
import string
import zlib
from pathlib import Path

from kernelgrove import Hardware, Verdict
from kernelgrove.verdict import Cell, Launch, OutputError, Profile
from workers.fleet.agent import Agent
from workers.fleet.broker import celery_app, work
from workers.fleet.health import Survey
from workers.fleet.link import Link
from workers.jobs import Baselines, Confirm, MeasureBaselines, Roofline, Screen, Vetted

HARDWARE = Hardware(name="simulated", device="cpu", languages=("triton",), facts={}, versions={"simulated": "1"})
SLOTS = 16


def tunable_kernel() -> str:
    """A real Triton source, with room for a million variants."""
    source = string.Template((Path(__file__).with_name("templates") / "add_rmsnorm_triton.py.txt").read_text())
    choices = "".join(f'\n    "{name}": {list(range(1, 21))},' for name in "ABC")
    return source.substitute(name="add_rmsnorm").replace("TUNE = {", f"A = 1\nB = 1\nC = 1\nTUNE = {{{choices}")


class Simulated:
    capacity, stalled_seconds = SLOTS, 0.0

    async def __aexit__(self, *_: object) -> None:
        pass

    async def vet(self) -> Vetted:
        roofline = Roofline(bytes=1, operations=1, bytes_per_second=1e4, operations_per_second=1e4, declared=False)
        return Vetted(
            hardware=HARDWARE,
            roofline=roofline,
            tensors=(),
            input_variants=(),
            precision=None,
            training=False,
            runners=SLOTS,
            sandbox=(),
            warnings=(),
        )

    async def baselines(self, job: MeasureBaselines) -> Baselines:
        return Baselines(time_ms=dict.fromkeys(job.names, 9), seeds=(), warnings=())

    async def judge(self, job: Screen | Confirm) -> Verdict:
        """As large as a real verdict. One in ten is a failure, and the rest fall into all 64 cells."""
        await asyncio.sleep(0)
        number = zlib.crc32(job.source.encode())
        if number % 10 == 0 and "A = 1\nB = 1\nC = 1\n" not in job.source:
            return Verdict(status="wrong", reason="simulated " * 30, hardware=HARDWARE.name)
        time_ms = 1 + number / 2**32
        launch = Launch(
            name="simulated", custom=True, time_ms=time_ms, blocks=9, threads=9, registers=9, shared_bytes=9
        )
        rates = dict.fromkeys(
            ("bytes_per_second", "operations_per_second", "bandwidth_share", "compute_share"), 1 / time_ms
        )
        errors = dict.fromkeys(OutputError.model_fields.keys() - {"output"}, time_ms / 7)
        return Verdict(
            status="correct",
            time_ms=time_ms,
            hardware=HARDWARE.name,
            confirmed=isinstance(job, Confirm),
            cell=Cell(number >> 4 & 3, number >> 6 & 3, number >> 8 & 3),
            profile=Profile.model_validate({"launches": [launch], "host_ms": 0.1, "bound": "memory", **rates}),
            tolerance=2 * (OutputError.model_validate({"output": "output", **errors}),),
            notes=("simulated",),
            environment=dict.fromkeys(("python", "torch", "triton", "cuda", "cuda driver", "tf32"), "simulated"),
        )


if __name__ == "__main__":
    survey = Survey(hardware=HARDWARE, sandbox=(), bytes_per_second=1, operations_per_second=1, control_ms=1)
    agent = Agent(Link(), lambda: (survey, None), lambda *_: Simulated(), SLOTS, judges=2, control_seconds=1e9)
    agent.start()
    print(json.dumps({"id": agent.id, "hardware": agent.hardware}, indent=2), flush=True)
    work(celery_app(os.environ["KERNELGROVE_BROKER"]), agent)
