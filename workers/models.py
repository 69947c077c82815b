"""Runs a problem's or a kernel's file and builds its module. Only ever called inside the sandbox."""

import contextlib
import inspect
import random
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy
import torch
from pydantic import ConfigDict, Field
from torch.utils._python_dispatch import TorchDispatchMode

from kernelgrove.problem import ToleranceRule
from kernelgrove.record import Record
from workers.jobs import INCLUDED_FOLDER, PROBLEM_FILE


class Declarations(Record):
    """What a problem may state in a top-level `KERNELGROVE` dictionary."""

    model_config = ConfigDict(extra="forbid")

    training: bool = False
    precision: Literal["tf32", "bfloat16", "float16"] | None = None
    tolerance: ToleranceRule = ToleranceRule()
    fixed_sign: tuple[str, ...] = ()
    fixed_scale: tuple[str, ...] = ()
    bytes: float | None = Field(None, gt=0)
    operations: float | None = Field(None, ge=0)


class OperatorMode(TorchDispatchMode):
    """Sees every operator that torch runs."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it means importing it, which takes seconds.


def run_file(path: Path, source: str) -> ModuleType:
    """Run `source` as a module whose text is on disk, where Triton and tracebacks look for it."""
    path.write_text(source, encoding="utf-8")
    module = ModuleType(f"_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    return module


def run_problem(shipped: Path, seed: int) -> tuple[ModuleType, list[Any]]:
    """The problem's module and constructor arguments, the same in every process that is given this seed."""
    folder = Path.cwd() / "problem"
    folder.mkdir()
    for entry in (shipped / INCLUDED_FOLDER).iterdir():
        (folder / entry.name).symlink_to(entry)
        with contextlib.suppress(FileExistsError):
            Path(entry.name).symlink_to(entry)
    sys.path.append(str(folder))
    reseed(seed)
    path = folder / (PROBLEM_FILE if not (folder / PROBLEM_FILE).exists() else f"main_{PROBLEM_FILE}")
    module = run_file(path, (shipped / PROBLEM_FILE).read_text(encoding="utf-8"))
    return module, list(module.get_init_inputs() or ())


def reseed(seed: int) -> None:
    random.seed(seed)
    numpy.random.seed(seed % 2**32)
    # Not torch.manual_seed, which also formats a stack trace for each kind of device that is not in use.
    torch.default_generator.manual_seed(seed)
    for runtime in (torch.cuda, torch.xpu):
        if runtime.is_initialized():
            runtime.manual_seed(seed)


def on_device(make: Any, arguments: list[Any], device: torch.device) -> Any:
    """Call with `device` as the default; code that needs the CPU for that, such as NumPy's, gets it."""
    if device.type != "cpu":
        with contextlib.suppress(TypeError, RuntimeError), device:
            return make(*arguments)
    return make(*arguments)


def build(model_class: Any, arguments: list[Any], device: torch.device, training: bool) -> torch.nn.Module:
    model = on_device(model_class, arguments, device)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{type(model).__name__} is not a torch.nn.Module")
    model.to(device).train(training).requires_grad_(False)
    for _, owner, attribute in loose_tensors(model):
        setattr(owner, attribute, getattr(owner, attribute).to(device))
    return model


def loose_tensors(model: torch.nn.Module) -> Iterator[tuple[str, torch.nn.Module, str]]:
    """Tensors that the state dict leaves out: plain attributes, and buffers that are not persistent."""
    for prefix, module in model.named_modules():
        for attribute in [*vars(module), *sorted(module._non_persistent_buffers_set)]:
            if isinstance(getattr(module, attribute, None), torch.Tensor):
                yield f"{prefix}.{attribute}".lstrip("."), module, attribute


def weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    state = {name: value for name, value in model.state_dict().items() if isinstance(value, torch.Tensor)}
    return state | {name: getattr(owner, attribute) for name, owner, attribute in loose_tensors(model)}


def input_names(model: torch.nn.Module, count: int) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"input{number}" for number in range(len(names), count))][:count]


def pin_precision(precision: str | None) -> None:
    """By default torch allows TF32 in cuDNN and not in matmul. Here both follow the problem."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision is not None


def allowed_precision(precision: str | None, device: torch.device) -> contextlib.AbstractContextManager[Any]:
    if precision in ("bfloat16", "float16"):
        return torch.autocast(device.type, dtype=getattr(torch, precision))
    return contextlib.nullcontext()


def explain(error: BaseException, file: str, lines: int) -> str:
    """The error, with the last line of `file` that led to it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).name == file]
    place = f" (line {frames[-1].lineno}: {(frames[-1].line or '')[:120]})" if frames else ""
    text = str(error).strip()
    # Triton wraps an error in a helper function in one that only points at the call.
    cause = error.__cause__
    while cause is not None and lines > 1:
        text, cause = f"{text}\n{type(cause).__name__}: {cause}", cause.__cause__
    kept = text.splitlines() or [""]
    if len(kept) > lines:
        kept = kept[:1] if lines == 1 else [*kept[: lines // 2], "...", *kept[-lines // 2 :]]
    said = "\n".join(line[:400] for line in kept)
    return f"{type(error).__name__}: {said}{place}" if len(kept) == 1 else f"{type(error).__name__}{place}:\n{said}"
