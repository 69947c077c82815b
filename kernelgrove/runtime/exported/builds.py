"""Builds one entry's kernel when it is first needed, and tries it at each new size."""

import contextlib
import functools
import importlib.util
import itertools
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from kernelgrove.runtime import modules, nesting
from kernelgrove.runtime.exported.engine import Engine, Unfit, run
from kernelgrove.runtime.exported.passes import ALIGNMENT, Tensors
from kernelgrove.runtime.exported.table import Entry

MAX_ENGINES = 64
AtHome = Callable[[], contextlib.AbstractContextManager[Any]]
_numbers = itertools.count()


class Builds:
    def __init__(self, entry: Entry, problem: ModuleType, arguments: list[Any], at_home: AtHome) -> None:
        self.entry, self._problem, self._at_home = entry, problem, at_home
        self.arguments = arguments if entry.constructor is None else list(nesting.unflatten(entry.constructor, ()))
        self._tried: dict[Any, Engine | str] = {}
        self._engines: dict[torch.device, list[Engine] | str] = {}
        self._lock = threading.RLock()

    def engine(self, tensors: Tensors) -> Engine:
        """Raises Unfit."""
        device, *others = {tensor.device for tensor in tensors}
        if others or not is_current(device):
            raise Unfit("a tensor that is not on the current device")
        if any(tensor.data_ptr() % ALIGNMENT for tensor in tensors):
            raise Unfit("a tensor that is not aligned")
        if (key := (device, *self.entry.sizes(tensors).values())) not in self._tried:
            if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
                raise Unfit("a first call within a CUDA graph's capture")
            with self._lock, torch.inference_mode(False), torch.no_grad():
                self._tried[key] = self._tried.get(key) or self._try(device, tensors)
        if isinstance(found := self._tried[key], str):
            raise Unfit(found)
        return found

    def reference(self, tensors: Tensors) -> list[torch.Tensor]:
        named = dict(zip(self.entry.weights, tensors[len(tensors) - len(self.entry.weights) :], strict=True))
        with self._lock:
            return run(
                self.entry,
                lambda *given: torch.func.functional_call(self._model, named, given, tie_weights=False),
                tensors,
            )

    def forget(self) -> None:
        for engine in set(self._tried.values()):
            if isinstance(engine, Engine):
                engine.forget()

    def _try(self, device: torch.device, tensors: Tensors) -> Engine | str:
        if isinstance(engines := self._engines.setdefault(device, []), str):
            return engines
        if len(engines) >= MAX_ENGINES:
            return f"over {MAX_ENGINES} sizes, for a kernel that keeps something for each"
        try:
            if not engines or engines[-1].keeps_state:
                engines.append(Engine(self.entry, functools.partial(self._make, self._imported(), device), tensors))
            engines[-1].require_agreement(self.reference, tensors)
        except Exception as error:
            said = f"the kernel could not be built or run ({type(error).__name__}: {error})"[:600]
            cause = str(error) if isinstance(error, Unfit) else said
            self._engines[device] = engines or cause
            return cause
        return engines[-1]

    def _imported(self) -> Any:
        """Anew for each engine, so that none sees what another has left in the file's variables."""
        name = f"{self._problem.__package__}.{Path(self.entry.file).stem}_{next(_numbers)}"
        spec = importlib.util.spec_from_file_location(
            name, Path(str(self._problem.__file__)).with_name(self.entry.file)
        )
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        with self._at_home(), torch.random.fork_rng([]):
            spec.loader.exec_module(module)
        return module.ModelNew

    def _make(self, kind: Any, device: torch.device) -> torch.nn.Module:
        # Its constructor may draw random weights, which is no business of the caller's generator.
        with self._at_home(), torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            return modules.build(kind, self.arguments, device, self.entry.training)

    @functools.cached_property
    def _model(self) -> torch.nn.Module:
        with torch.inference_mode(False):
            return self._make(self._problem.Model, torch.device("cpu"))


def is_current(device: torch.device) -> bool:
    return device.type == "cpu" or torch.accelerator.current_device_index() == device.index
