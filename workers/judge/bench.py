"""What all jobs on one problem share: the device, taken in turns, and what vetting found."""

import contextlib
import fcntl
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from kernelgrove.interface import Interface, TensorKind
from kernelgrove.problem import Signature
from kernelgrove.runtime import modules
from kernelgrove.verdict import Verdict
from workers import gradients, resources, sandbox
from workers.devices import open_device
from workers.jobs import Roofline, Start, Vetted
from workers.judge import roofline, vetting
from workers.judge.reference import Reference
from workers.judge.runners import Runner, Runners
from workers.runner.messages import Task
from workers.tensors import Layout, Place
from workers.wire import Wire

Result = TypeVar("Result")
GIB = 1 << 30
MAX_RUNNERS = 32
MAX_BATCH = 8
CONTEXT_BYTES = GIB
ROOMY_COPIES = 30
"""Memory is tight where fewer copies of the problem's tensors fit."""


class Bench:
    def __init__(self, start: Start, device: str, layers: tuple[str, ...], fork_server: Wire, lock: int) -> None:
        self.layers, self._driver = layers, device
        self.runners = Runners(fork_server, share_the_device=device == "cpu")
        self._lock = lock
        self._tight = False
        # One thread does all the judge's device work: turns are first come, first served, with one OpenMP team.
        self._thread = ThreadPoolExecutor(1, initializer=torch.set_grad_enabled, initargs=(False,))
        self.device = self._thread.submit(open_device, device).result()
        self.gated = self.device.queued and not self.device.staged
        self._thread.submit(self._vet, start).result()
        self.roofline = self.turn(self._measure_ceilings)

    def turn(self, work: Callable[[], Result], timed: Sequence[Runner] = ()) -> Result:
        """Do `work` with the device to itself. `timed` names the runners that it will call."""

        def locked() -> Result:
            with self._holding(fcntl.LOCK_EX), self.runners.hushed(timed):
                return work()

        return self._thread.submit(locked).result()

    @contextlib.contextmanager
    def _holding(self, kind: int) -> Iterator[None]:
        fcntl.flock(self._lock, kind)
        try:
            yield
        finally:
            self.relieve()
            fcntl.flock(self._lock, fcntl.LOCK_UN)

    def between_turns(self, work: Callable[[], Result]) -> Result:
        """For work that needs memory but no quiet. Where memory is tight, a turn may take all that is free."""
        return self._thread.submit(work).result() if self._tight else work()

    def relieve(self) -> None:
        """Making a draw leaves several copies in the allocator's cache. A runner allocates as soon as it is asked."""
        if self._tight:
            self.device.trim()

    def verdict(self, **fields: object) -> Verdict:
        shared = {"hardware": self.hardware.name, "floor_ms": self.roofline.floor_ms, "sandbox": self.layers}
        environment = self.hardware.versions | {"tf32": "off" if self.task.precision is None else "on"}
        if threads := self.hardware.facts.get("OpenMP threads"):
            environment["threads"] = threads
        return Verdict.model_validate({**shared, "environment": environment, **fields})

    def _vet(self, start: Start) -> None:
        self.hardware = self.device.describe()
        self.reference = reference = Reference(start.scratch / "shipped", self.device, start.tolerance)
        with self._holding(fcntl.LOCK_SH):  # It needs no quiet, but would disturb another judge's.
            self.findings = findings = vetting.vet(reference, start.skipped_variants, start.memory_share)
        self.pool = findings.pool
        layout = Layout(weights=reference.weights, inputs=reference.inputs, outputs=findings.outputs)

        free, queued = reference.free_bytes, self.device.queued
        each = 2 * layout.size + 2 * (layout.outputs.size + layout.weights.size) + CONTEXT_BYTES
        self.slots = start.runners or max(
            min(resources.cores(), MAX_RUNNERS, int(0.4 * start.memory_share * free / each)), 1
        )
        self.batch = max(min(MAX_BATCH, int(0.03 * free / layout.size)), 1) if self.gated else 1
        """Calls in one round, when the judge's clock is to bound a short kernel."""
        self._tight = ROOMY_COPIES * layout.size > free
        host = resources.free_memory()
        self.runner_bytes = min(int(0.75 * host), 32 * GIB if queued else 4 * GIB + 16 * layout.size)
        self.task = Task(
            device=str(self.device.torch_device),
            driver=self._driver,
            layout=layout,
            result=findings.result,
            seed=reference.seed,
            training=reference.declared.training,
            precision=reference.declared.precision,
            loose_weights=tuple(name for name, _, _ in modules.loose_tensors(reference.model)),
            changing_weights=findings.changing_weights,
            gradients=reference.gradients,
            trained_weights=findings.trained_weights,
            tight_memory=self._tight,
        )
        self.device.trim()

    def _measure_ceilings(self) -> Roofline:
        layout = self.task.layout
        moved = sum(place.size for block in (layout.weights, layout.inputs, layout.outputs) for place in block.places)
        moved += sum(place.size for place in layout.inputs.places if place.name in self.reference.changed_inputs)
        measured = roofline.measure(self.device, self.findings.work, moved, self.reference.declared)
        self.device.trim()
        return measured

    def vetted(self) -> Vetted:
        layout, changed = self.task.layout, self.reference.changed_inputs
        lines = [f"input {p.describe()}{', changed in place' * (p.name in changed)}" for p in layout.inputs.places]
        lines += [f"weight {place.describe()}" for place in layout.weights.places]
        lines += [place.describe() for place in layout.outputs.places]
        blocks, warnings = (layout.inputs, layout.weights, layout.outputs), list(self.findings.warnings)
        if missing := [layer for layer in sandbox.LAYERS if layer not in self.layers]:
            warnings.append(f"the sandbox lacks {' and '.join(missing)} on this host; see `kernelgrove doctor`")
        return Vetted(
            hardware=self.hardware,
            roofline=self.roofline,
            tensors=tuple(lines),
            signature=Signature(
                operators=self.findings.work.operators,
                tensors={place.name: (place.dtype, place.shape) for block in blocks for place in block.places},
                weights=len(layout.weights.places),
            ),
            interface=self._interface(),
            input_variants=tuple(variant.label for variant in self.pool.variants),
            precision=self.task.precision,
            training=self.task.training,
            runners=self.slots,
            sandbox=self.layers,
            warnings=tuple(warnings),
        )

    def _interface(self) -> Interface:
        layout, device, changed = self.task.layout, self.device.torch_device, self.reference.changed_inputs
        arguments, result, wanted = self.findings.arguments, self.findings.result, self.reference.gradients
        inputs, outputs = layout.inputs.places, layout.outputs.places
        if wanted:  # A caller sees the forward pass alone.
            arguments, result = {"tuple": arguments["tuple"][:-1]}, gradients.forward_part(result)
            inputs, outputs = inputs[: -len(wanted.outputs)], outputs[: -len((*wanted.inputs, *wanted.weights))]
        return Interface(
            device=device.type,
            model=modules.model_of(device),
            constructor=self.reference.constructor(),
            arguments=arguments,
            result=result,
            inputs=tuple(map(_kind, inputs)),
            outputs=tuple(map(_kind, outputs)),
            gradients=wanted,
            weights={place.name: _kind(place) for place in layout.weights.places},
            changed_inputs=tuple(number for number, place in enumerate(layout.inputs.places) if place.name in changed),
            changed_weights=self.findings.changing_weights,
            training=self.task.training,
        )


def _kind(place: Place) -> TensorKind:
    return TensorKind(dtype=place.dtype, shape=place.shape, strides=place.strides)
