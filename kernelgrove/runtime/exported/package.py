"""Chooses, for each call, between a verified kernel and the reference."""

import collections
import contextlib
import functools
import importlib
import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import torch

from kernelgrove.runtime import modules, nesting
from kernelgrove.runtime.exported import calls, operators, passes, table
from kernelgrove.runtime.exported.builds import Builds, is_current
from kernelgrove.runtime.exported.engine import Engine, Unfit
from kernelgrove.runtime.exported.passes import Function, Tensors

INCLUDED = "_included"
MAX_PLANS = 50_000
REMOTE = ("other arguments", "another device", "other hardware", "another shape")
"""Of several entries' objections, any other than these says more, and so does a later one."""
Marked = TypeVar("Marked", bound=Callable[..., Any])
Standing = tuple[tuple[int, ...], bool]
"""Of a module: the entries with its constructor's arguments, and whether it works otherwise in training mode."""


class FallbackWarning(UserWarning):
    """The reference ran in the kernel's place. Each cause is told once."""


@dataclass(frozen=True, slots=True)
class _Plan:
    """What `choose` found for an earlier call with the same key."""

    entry: table.Entry
    engine: Engine
    device: torch.device | None
    """Only where another could become the current one."""
    weights: list[calls.Known]


class Package:
    def __init__(self, name: str, folder: Path, namespace: str) -> None:
        self.name, self.folder, self.entries = name, folder, table.read(folder)
        self.calls: collections.Counter[str] = collections.Counter()
        if (folder / INCLUDED).exists():
            sys.path.append(str(folder / INCLUDED))
        with self.at_home():
            self.reference: ModuleType = importlib.import_module("._reference", name)
            arguments = list(self.reference.get_init_inputs() or ())
        self._parameters = list(inspect.signature(self.reference.Model.forward).parameters)[1:]
        self._paths = [[name.split(".") for name in entry.weights] for entry in self.entries]
        self._builds = [Builds(entry, self.reference, arguments, self.at_home) for entry in self.entries]
        self._plans: dict[Any, _Plan] = {}
        self.operators = [
            operators.register(namespace, number, builds.entry, functools.partial(self._function, builds))
            for number, builds in enumerate(self._builds)
        ]
        PACKAGES[name] = self

    def at_home(self) -> contextlib.AbstractContextManager[Any]:
        """The problem may open its included files by their names."""
        included = self.folder / INCLUDED
        return contextlib.chdir(included) if included.exists() else contextlib.nullcontext()

    def standing(self, module: torch.nn.Module, arguments: Sequence[Any], named: dict[str, Any]) -> Standing:
        def described(given: Sequence[Any], keywords: dict[str, Any]) -> Any:
            bound = inspect.signature(self.reference.Model).bind(*given, **keywords)
            bound.apply_defaults()
            return _described(dict(bound.arguments))

        theirs = described(arguments, named)
        fitting = (number for number, builds in enumerate(self._builds) if described(builds.arguments, {}) == theirs)
        return tuple(fitting), any(map(_heeds_mode, module.modules()))

    def serve(self, module: Any, standing: Standing, arguments: Sequence[Any], named: dict[str, Any]) -> Any:
        """The kernel's result in a tuple; or None, for the caller to run the reference."""
        if named and sorted(named) == sorted(later := self._parameters[len(arguments) : len(arguments) + len(named)]):
            arguments, named = (*arguments, *(named[name] for name in later)), {}
        if named:
            return self.fall_back("other arguments")
        if torch.compiler.is_compiling() or torch._C._is_tracing():
            if not (chosen := self.choose(module, standing, arguments)):
                return None
            outputs = self.operators[chosen[0]](*chosen[1])
            outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
            return (nesting.unflatten(self.entries[chosen[0]].result, outputs),)

        # The operator would add the dispatcher's time, and `choose` several times as much.
        tensors: list[torch.Tensor] = []
        plan = self._plans.get(key := (standing, calls.key_of(arguments, tensors)))
        weights = calls.weights_like(module, plan.weights) if plan else None
        if plan and weights is not None and (not plan.device or is_current(plan.device)):
            tensors += weights
        elif (chosen := self.choose(module, standing, arguments)) and (plan := self._plan(key, *chosen)):
            tensors, weights = chosen[1], chosen[1][len(chosen[1]) - len(plan.weights) :]
        else:
            return None
        entry, engine = plan.entry, plan.engine
        if cause := _circumstance(entry, module, standing, tensors) or (
            entry.changed_inputs and engine.overlap(tensors)
        ):
            return self.fall_back(cause)
        self.calls["kernel"] += 1
        if not entry.differentiated:
            return (engine.call(arguments, weights),)
        reference = functools.partial(self._second_order, entry)
        outputs = passes.Through.apply(entry, engine.outputs, reference, *tensors)  # type: ignore[no-untyped-call]
        return (nesting.unflatten(entry.result, outputs),)

    def choose(
        self, module: Any, standing: Standing, arguments: Sequence[Any]
    ) -> tuple[int, list[torch.Tensor]] | None:
        """An entry's number, with the inputs and the weights. torch.compile traces this."""
        cause = "other arguments" if standing[0] else "other constructor arguments"
        for number in standing[0]:
            entry = self.entries[number]
            tensors: list[torch.Tensor] = []
            if calls.gather_all(next(iter(entry.arguments.values())), arguments, tensors):
                weights = [calls.weight(module, path) for path in self._paths[number]]
                objection = _objection(entry, tensors, weights) or _circumstance(
                    entry, module, standing, tensors + weights
                )
                if not objection:
                    return number, tensors + weights
                if objection not in REMOTE or (cause in REMOTE and REMOTE.index(objection) > REMOTE.index(cause)):
                    cause = objection
        self.fall_back(cause)
        return None

    def fall_back(self, cause: str) -> Any:
        return _fell_back(self.name, cause)

    def refresh(self) -> None:
        for builds in self._builds:
            builds.forget()

    def _plan(self, key: Any, number: int, tensors: Tensors) -> _Plan | None:
        entry = self.entries[number]
        try:
            engine = self._builds[number].engine(tensors)
        except Unfit as cause:
            self.fall_back(str(cause))
            return None
        if len(self._plans) >= MAX_PLANS:
            self._plans.clear()
        weights = list(map(calls.known, self._paths[number], tensors[len(tensors) - len(entry.weights) :]))
        device = tensors[0].device if entry.device != "cpu" and torch.accelerator.device_count() > 1 else None
        plan = self._plans[key] = _Plan(entry, engine, device, weights)
        return plan

    def _function(self, builds: Builds, tensors: Tensors) -> Function:
        """An operator may be called directly, or from a traced graph, with anything."""
        try:
            if cause := _objection(builds.entry, list(tensors), []) or (engine := builds.engine(tensors)).overlap(
                tensors
            ):
                raise Unfit(cause)
        except Unfit as unfit:
            self.fall_back(str(unfit))
            return builds.reference
        self.calls["kernel"] += 1
        return engine.outputs

    def _second_order(self, entry: table.Entry, tensors: Tensors) -> list[torch.Tensor]:
        self.fall_back("a gradient of a gradient")
        return self._builds[self.entries.index(entry)].reference(tensors)


PACKAGES: dict[str, Package] = {}


def _outside_the_graph(function: Marked) -> Marked:
    """torch.compile runs it while it traces, and keeps only its result."""
    marked: Marked = torch.compiler.assume_constant_result(function)
    return marked


@_outside_the_graph
def _fell_back(name: str, cause: str) -> Any:
    counts = PACKAGES[name].calls
    counts[cause] += 1
    if counts[cause] == 1:
        warnings.warn(f"{name} runs the reference in its kernel's place: {cause}", FallbackWarning, stacklevel=2)


_MODELS: dict[tuple[str, int | None], str] = {}


@_outside_the_graph
def _model_of(kind: str, index: int | None) -> str:
    if (kind, index) not in _MODELS:
        _MODELS[kind, index] = modules.model_of(torch.device(kind, index or 0))
    return _MODELS[kind, index]


def _objection(entry: table.Entry, inputs: list[torch.Tensor], weights: list[Any]) -> str | None:
    """What holds for all calls with the same key."""
    if not all(map(calls.is_plain, weights)):
        return "other weights"
    device = inputs[0].device
    if device.type == entry.device and _model_of(device.type, device.index) != entry.model:
        return "other hardware"
    return entry.misfit(inputs + weights)


def _circumstance(entry: table.Entry, module: Any, standing: Standing, tensors: Tensors) -> str | None:
    if torch.is_grad_enabled():
        for place, tensor in enumerate(tensors):
            if tensor.requires_grad and place not in entry.differentiated:
                return "gradients that were not verified" if entry.differentiated else "gradients; use torch.no_grad()"
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return "a transform such as vmap"
    if standing[1] and module.training != entry.training:
        return "training mode; use eval()" if module.training else "evaluation mode"
    if entry.differentiated and not torch.compiler.is_compiling() and any(map(torch.is_inference, tensors)):
        return "inference mode, for a kernel that has a backward pass; use torch.no_grad()"
    return "autocast" if torch.is_autocast_enabled(entry.device) else None


def _described(value: Any) -> Any:
    """For comparing constructor arguments. A kernel is built from the problem's own."""
    found: dict[str, torch.Tensor] = {}
    try:
        return nesting.flatten(value, "", found), [tensor.tolist() for tensor in found.values()]
    except TypeError:
        return repr(value)


def _heeds_mode(module: torch.nn.Module) -> bool:
    kinds = [kind for kind in type(module).__mro__ if kind is not torch.nn.Module]
    codes = [getattr(member, "__code__", None) for kind in kinds for member in vars(kind).values()]
    return any("training" in code.co_names for code in codes if code)
