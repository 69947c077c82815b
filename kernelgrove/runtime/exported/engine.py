"""Runs one verified kernel on one device, with whichever weights it is given."""

import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernelgrove.runtime import modules, nesting
from kernelgrove.runtime.exported import checks, passes
from kernelgrove.runtime.exported.passes import Function, Tensors
from kernelgrove.runtime.exported.table import Entry

Make = Callable[[], torch.nn.Module]


class Unfit(Exception):
    """The kernel is not to be used. The message says why."""


class Engine:
    def __init__(self, entry: Entry, kernel: Make, tensors: Tensors) -> None:
        self._entry, self._make, self._lock = entry, kernel, threading.Lock()
        self._count = len(tensors) - len(entry.weights)
        self._packed: dict[tuple[int, ...], tuple[tuple[int, ...], torch.nn.Module]] = {}
        weights = tensors[self._count :]
        self._module = self._loaded(weights)
        self._slots = [(*_slot(self._module, name), place) for place, name in enumerate(entry.weights)]
        before, self._live = _state(self._module), True
        own = [owner.get(name) for owner, name, _ in self._slots]
        self._results(self._module, tensors)
        self._hooked = _does_more_than_forward(self._module)
        self.keeps_state = _state(self._module) != before
        """Such as a buffer of the first call's size. The judge gave each size a module of its own."""
        self._live = all(map(checks.identical, own, weights)) and (bool(entry.differentiated) or self._follows(tensors))
        if entry.differentiated and not self._live:
            raise Unfit("the kernel repacks weights that are to be trained")
        if not self._live:
            del self._module, self._slots

    def require_agreement(self, reference: Function, tensors: Tensors) -> None:
        if not checks.agree(self._entry, self.outputs, reference, tensors):
            raise Unfit("the kernel disagrees with the reference on this software, or at this size")

    def overlap(self, tensors: Tensors) -> str | None:
        for number in self._entry.changed_inputs:
            if [_storage(tensor) for tensor in tensors[: self._count]].count(_storage(tensors[number])) > 1:
                return "inputs that share memory"
        return None

    def outputs(self, tensors: Tensors) -> list[torch.Tensor]:
        return run(self._entry, lambda *given: self.call(given, tensors[self._count :]), tensors)

    def call(self, arguments: Sequence[Any], weights: Tensors) -> Any:
        with self._lock:
            if not self._live:
                return self._packed_for(weights)(*arguments)
            for owner, name, place in self._slots:
                owner[name] = weights[place]
            try:
                return self._module(*arguments) if self._hooked else self._module.forward(*arguments)
            finally:
                for owner, name, _ in self._slots:
                    owner[name] = None

    def forget(self) -> None:
        self._packed.clear()

    def _follows(self, tensors: Tensors) -> bool:
        """Or has it kept something made of its weights? If so, it does not follow when they are swapped for others."""
        if not (others := [_changed(weight) for weight in tensors[self._count :]]):
            return True
        changed = [*tensors[: self._count], *others]
        followed = checks.results(self._entry, self.outputs, changed)[0]
        return all(map(checks.identical, followed, self._results(self._loaded(others), changed)))

    def _results(self, module: torch.nn.Module, tensors: Tensors) -> list[torch.Tensor]:
        """With the module's own weights."""

        def function(given: Tensors) -> list[torch.Tensor]:
            return run(self._entry, module, given)

        given = checks.copies(tensors[: self._count])
        if self._entry.differentiated:
            return passes.record(self._entry, function, given)[1]
        return [*function(given), *given]

    def _packed_for(self, weights: Tensors) -> torch.nn.Module:
        key = tuple(weight.data_ptr() for weight in weights)
        versions = tuple(0 if weight.is_inference() else weight._version for weight in weights)
        if key not in self._packed or self._packed[key][0] != versions:
            for weight in () if key in self._packed else weights:
                weakref.finalize(weight.untyped_storage(), self._packed.pop, key, None)
            self._packed[key] = versions, self._loaded(weights)
        return self._packed[key][1]

    def _loaded(self, weights: Tensors) -> torch.nn.Module:
        """With copies, as in the judge: a kernel may repack them in place."""
        with torch.inference_mode(False), torch.no_grad():
            module, given = self._make(), dict(zip(self._entry.weights, checks.copies(weights), strict=True))
            for name, owner, attribute in modules.loose_tensors(module):
                if name in given:
                    setattr(owner, attribute, given.pop(name))
            module.load_state_dict(given, strict=False)
        return module


def run(entry: Entry, call: Callable[..., Any], inputs: Tensors) -> list[torch.Tensor]:
    return nesting.outputs(call(*nesting.unflatten(entry.arguments, inputs)))


def _slot(module: torch.nn.Module, path: str) -> tuple[dict[str, Any], str]:
    prefix, _, name = path.rpartition(".")
    if (owner := dict(module.named_modules(remove_duplicate=False)).get(prefix)) is None:
        return {}, name
    return next((kept for kept in (owner._parameters, owner._buffers) if name in kept), vars(owner)), name


def _does_more_than_forward(module: torch.nn.Module) -> bool:
    added = any(
        value for name, value in vars(module).items() if name.endswith(("ward_hooks", "ward_pre_hooks", "_call_impl"))
    )
    return added or type(module).__call__ is not torch.nn.Module.__call__


def _state(module: torch.nn.Module) -> list[tuple[str, int, int]]:
    """What its objects, its class and its file hold."""
    holders = [*map(vars, module.modules()), vars(type(module)), getattr(type(module).forward, "__globals__", {})]
    holders += [one._buffers for one in module.modules()]
    return [
        (name, id(value), len(value) if isinstance(value, dict | list | set) else 0)
        for holder in holders
        for name, value in holder.items()
        if not name.startswith("__")
    ]


def _storage(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _changed(weight: torch.Tensor) -> torch.Tensor:
    """Integers may be indices, so they are only moved."""
    if weight.is_floating_point():
        return (weight.detach().float() * 1.25 + 0.125).to(weight.dtype)
    return weight.detach().roll(1)
