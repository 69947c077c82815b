"""The judge's side of the memory that it shares with a runner."""

import mmap
import os
from collections.abc import Sequence

import torch

from workers import tensors
from workers.devices import Device
from workers.devices.device import anonymous_file
from workers.judge import tolerance
from workers.judge.draws import Draw
from workers.judge.reference import Reference
from workers.judge.tolerance import Comparison
from workers.runner.messages import Fault
from workers.tensors import Layout

Orders = tuple[tuple[int, ...], ...]


class Arena:
    """Use only in a turn on the device."""

    def __init__(self, device: Device, layout: Layout, reference: Reference) -> None:
        self.layout = layout
        self._changed = reference.changed_inputs
        self._memory = device.share(layout.size)
        self._memory.publish(self._memory.data[: layout.weights.size].copy_(reference.weight_bytes))
        device.synchronize()
        gate = anonymous_file(mmap.PAGESIZE)
        self._gate = mmap.mmap(gate, mmap.PAGESIZE)
        self.descriptors = (self._memory.descriptor, gate)
        self._ticket = self._first_slot = 0
        self._slots = [layout.slot(self._memory.data, number) for number in range(layout.slots)]
        self._views: dict[tuple[int, Orders], list[torch.Tensor]] = {}
        self._taken: dict[int, torch.Tensor] = {}

    def _slot(self, number: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self._slots[self._first_slot + number]

    def reveal(self, draws: Sequence[Draw], first_slot: int = 0) -> None:
        self._taken, self._first_slot = {}, first_slot
        for slot, draw in enumerate(draws):
            self._memory.publish(self._slot(slot)[0].copy_(draw.inputs.block))

    def next_ticket(self) -> int:
        self._ticket += 1
        return self._ticket

    def open_gate(self) -> None:
        self._gate[:4] = self._ticket.to_bytes(4, "little")

    def take_outputs(self, slots: int, whole: bool) -> None:
        """Copy them out of the runner's reach. Where memory is too short for that, only wait for the device."""
        outputs = [self._slot(slot)[1] for slot in range(slots)]
        if whole:
            self._taken = {slot: block.clone() for slot, block in enumerate(outputs)}
        else:
            outputs[0][:1].clone()

    def compare(self, slot: int, draw: Draw, orders: Orders) -> list[Comparison]:
        inputs, outputs = self._slot(slot)
        self._memory.refresh(inputs)
        self._memory.refresh(outputs)
        if slot in self._taken:
            values = self._values(inputs, self._taken.pop(slot), orders)
        elif not (values := self._views.get(key := (self._first_slot + slot, orders), [])):
            values = self._views[key] = self._values(inputs, outputs, orders)
        # All is queued before anything is read, so that the host's work hides behind the device's.
        begun = [tolerance.begin_comparing(*pair) for pair in zip(values, draw.expected, strict=True)]
        self._check_inputs(inputs, draw.inputs.block)
        return [finish() for finish in begun]

    def _values(self, inputs: torch.Tensor, outputs: torch.Tensor, orders: Orders) -> list[torch.Tensor]:
        places = self.layout.outputs.places
        if [sorted(order) for order in orders] != [list(range(len(place.shape))) for place in places]:
            raise Fault("invalid", "the runner's account of its outputs was tampered with")
        values = []
        for place, order in zip(places, orders, strict=True):
            as_copied = place.storage(outputs).view([place.shape[axis] for axis in order])
            values.append(as_copied.permute([order.index(axis) for axis in range(len(order))]))
        return values + [place.view(inputs) for place in self.layout.inputs.places if place.name in self._changed]

    def _check_inputs(self, now: torch.Tensor, given: torch.Tensor) -> None:
        if not self._changed and tensors.same_bytes(now, given):
            return
        end, before = 0, "the start"
        for place in (*self.layout.inputs.places, None):
            start = place.offset if place else len(now)
            if not tensors.same_bytes(now[end:start], given[end:start]):
                after = f"before the input {place.name}" if place and not end else f"past the end of the input {before}"
                raise Fault("invalid", f"out-of-bounds write {after}; check the masks")
            if place:
                end, before = start + place.size, place.name
                if place.name not in self._changed and not tensors.same_bytes(now[start:end], given[start:end]):
                    raise Fault("invalid", f"the kernel changed its input {place.name}; the reference does not")

    def release(self) -> None:
        self._slots, self._views = [], {}
        self._memory.release()
        self._gate.close()
        os.close(self.descriptors[1])
