import contextlib
import fcntl
import sys
import time
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch
from pydantic import ValidationError
from torch.utils._pytree import tree_map_only

from kernelgrove import InputError
from kernelgrove.errors import explain
from kernelgrove.hotspots import Order
from kernelgrove.runtime import modules
from workers import models
from workers.devices import Device


class Whole:
    """The model and one set of inputs, the same in every run. Judges wait for the device while it lives."""

    def __init__(self, order: Order, device: Device, lock: int) -> None:
        fcntl.flock(lock, fcntl.LOCK_EX)
        self.device, self._file, self._lock = device, order.path.name, lock
        module = sys.modules["_model"] = ModuleType("_model")
        module.__file__ = str(order.path)
        sys.path.append(str(order.path.parent))
        models.reseed(0)
        with self.blame():
            exec(compile(order.source, order.path, "exec", dont_inherit=True), vars(module))
        try:
            self.declared = models.Declarations.model_validate(getattr(module, "KERNELGROVE", {}))
        except ValidationError as error:
            raise InputError(f"KERNELGROVE: {explain(error)}") from None
        if self.declared.backward or self.declared.training:
            raise InputError("a whole model is run for inference only, so it may declare neither training nor backward")
        models.pin_precision(self.declared.precision)
        with self.blame():
            self.model = modules.build(module.Model, list(module.get_init_inputs() or ()), device.torch_device, False)
            self._inputs = list(modules.on_device(module.get_inputs, [], device.torch_device))
            self.model(*self.inputs())

    @contextlib.contextmanager
    def blame(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise InputError(f"it raised {models.explain(error, self._file, lines=1)}") from error

    @contextlib.contextmanager
    def compiling(self) -> Iterator[None]:
        """That takes minutes, in which judges may have a GPU. On a CPU it would disturb them."""
        if self.device.queued:
            self.device.trim()
            fcntl.flock(self._lock, fcntl.LOCK_UN)
        try:
            yield
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def inputs(self) -> Any:
        """Copies, which the model may change."""
        return tree_map_only(torch.Tensor, lambda one: one.to(self.device.torch_device, copy=True), self._inputs)

    def time_ms(self, call: Callable[..., Any]) -> float:
        """On the clock, as a caller waits for it: the host's time counts too."""
        inputs = self.inputs()
        self.device.synchronize()
        began = time.perf_counter()
        call(*inputs)
        self.device.synchronize()
        return 1e3 * (time.perf_counter() - began)
