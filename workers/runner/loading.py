"""Turns a kernel's source, or a baseline's name, into something to call."""

import contextlib
import gc
import itertools
import os
import re
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from kernelgrove import Kernel
from kernelgrove.runtime import host, modules
from workers import gradients, models
from workers.runner import inductor, interpreter
from workers.runner.messages import Fault, Task

COMPILE_MODES = {"compile": "default", "autotune": "max-autotune-no-cudagraphs"}
"""CUDA graphs would only add copies: host overhead is not part of any time here."""
_numbers = itertools.count()


def next_kernel_file() -> Path:
    """Each variant gets a folder of its own, so that nothing cached by file name is mistaken for it."""
    folder = Path(os.environ["HOME"], f"variant{next(_numbers)}")
    folder.mkdir()
    return folder / "kernel.py"


def is_interpreted(source: str, device: torch.device) -> bool:
    return device.type == "cpu" and Kernel(source=source).language == "triton"


def load_kernel(source: str, arguments: list[Any], task: Task, weights: Mapping[str, torch.Tensor]) -> torch.nn.Module:
    if "cpp_extension" in source:
        _allow_spaces_in_torchs_path()
    try:
        if is_interpreted(source, torch.device(task.device)):
            interpreter.prepare()
        module = models.run_file(next_kernel_file(), source)
    except Exception as error:
        raise Fault("compile_error", models.explain(error, "kernel.py", lines=40)) from None
    if not hasattr(module, "ModelNew"):
        raise Fault("invalid", "the file defines no `ModelNew`")
    return with_weights(module.ModelNew, arguments, task, weights)


def with_weights(
    model_class: Any, arguments: list[Any], task: Task, weights: Mapping[str, torch.Tensor]
) -> torch.nn.Module:
    """Weights are matched by name, never by seed or by the order of construction."""
    model = modules.build(model_class, arguments, torch.device(task.device), task.training)
    for name, owner, attribute in modules.loose_tensors(model):
        if name in task.loose_weights and getattr(owner, attribute).shape == weights[name].shape:
            setattr(owner, attribute, weights[name].to(getattr(owner, attribute).dtype, copy=True))
    state = {name: tensor.clone() for name, tensor in weights.items() if name not in task.loose_weights}
    try:
        result = model.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise Fault("invalid", f"ModelNew cannot take Model's weights: {' '.join(str(error).split())}") from None
    # Keys of its own are the kernel's business, such as a buffer for repacked weights.
    if result is not None and (absent := result.unexpected_keys):
        extra = f"; it has {', '.join(result.missing_keys[:12])} instead" if result.missing_keys else ""
        raise Fault("invalid", f"ModelNew lacks Model's parameters or buffers {', '.join(absent[:12])}{extra}")
    return model


def as_baseline(model: torch.nn.Module, name: str, task: Task) -> Callable[..., Any]:
    forward: Callable[..., Any] = model
    if name != "eager" and task.device == "cpu":
        gc.set_threshold(50_000)  # The compiler's imports make millions of objects.
        _allow_spaces_in_torchs_path()
        _spare_inductors_probes()
    if name in COMPILE_MODES:
        forward = torch.compile(model, mode=COMPILE_MODES[name], dynamic=False)
    elif name == "rewritten":
        forward = torch.compile(model, backend=inductor.with_rewrites, dynamic=False)
    if task.precision in (None, "tf32"):
        return forward

    def in_allowed_precision(*arguments: Any) -> Any:
        with models.allowed_precision(task.precision, torch.device(task.device)):
            return forward(*arguments)

    return in_allowed_precision


def with_backward(model: torch.nn.Module, forward: Callable[..., Any], task: Task) -> Callable[..., Any]:
    """Where the problem asks for it."""
    names = [place.name for place in task.layout.inputs.places]
    return gradients.both_passes(model, forward, task.gradients, names) if task.gradients else forward


def _spare_inductors_probes() -> None:
    """It tries each kind of vector instruction in a Python process of its own, for 8 s, in case the compiler is old."""
    from torch._inductor import config

    newest = [host.compiler() or "g++", "-mavx512bf16", "-mamx-bf16", "-E", "-xc++", os.devnull]
    with contextlib.suppress(OSError):
        if not subprocess.run(newest, capture_output=True).returncode:
            config.cpp.vec_isa_ok = True


def _allow_spaces_in_torchs_path() -> None:
    """Neither Inductor nor `load_inline` quotes torch's library folder on the linker's command line."""
    from torch.utils import cpp_extension

    if re.search(r"""[\s'"]""", cpp_extension.TORCH_LIB_PATH):
        link = Path.cwd() / "torch-libraries"
        link.symlink_to(cpp_extension.TORCH_LIB_PATH)
        cpp_extension.TORCH_LIB_PATH = str(link)
