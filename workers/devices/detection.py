"""Finds this host's devices without starting one, so that the process can still fork."""

import os
import re
import tempfile
from pathlib import Path

import torch

from kernelgrove import InputError

MAKERS = {"cuda": "NVIDIA", "rocm": "AMD", "xpu": "Intel"}
BUILDS = {"cuda": "CUDA", "rocm": "ROCm", "xpu": "XPU"}
VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")


def gpu_kind() -> str | None:
    """A build of torch drives the GPUs of at most one maker."""
    built = {"rocm": torch.version.hip, "xpu": torch.version.xpu, "cuda": torch.version.cuda}
    return next((kind for kind, version in built.items() if version), None)


def choose_device(wanted: str) -> str:
    """`cpu`, or a kind and a number. `generic` drives an NVIDIA GPU as the other makers' are driven."""
    if wanted == "cpu":
        return wanted
    if not (match := re.fullmatch(r"auto|(cuda|rocm|xpu|generic)(?::(\d+))?", wanted)):
        raise InputError(
            f"unknown device {wanted!r}; use auto, cpu, cuda, rocm or xpu, the last three with :N or without"
        )
    kind, index = gpu_kind(), int(match[2] or 0)
    # To torch an AMD GPU is `cuda` too.
    fits = match[1] in (None, kind) or (match[1], kind) in (("cuda", "rocm"), ("generic", "cuda"))
    count = count_gpus() if fits else 0
    if index < count:
        return f"{'generic' if match[1] == 'generic' else kind}:{index}"
    if wanted == "auto":
        return "cpu"
    cause = (
        f"this host has {count} usable {MAKERS[kind]} GPUs"
        if fits and kind
        else f"torch was built without {BUILDS.get(match[1], 'CUDA')}"
    )
    raise InputError(f"device {wanted} is absent: {cause}; use --device cpu, or see `kernelgrove doctor`")


def count_gpus() -> int:
    """Asked in a child: once a GPU's runtime has started in a process, its forks cannot use it."""
    if not (kind := gpu_kind()):
        return 0
    if child := os.fork():
        return max(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 0)
    try:
        runtime = torch.xpu if kind == "xpu" else torch.cuda
        os._exit(runtime.device_count() if runtime.is_available() else 0)
    finally:
        os._exit(0)


def device_lock(device: str) -> int:
    """All of one user's judges on a device take turns by this file, so that none disturbs another's timing."""
    visible = next(filter(None, map(os.environ.get, VISIBLE)), "").split(",")
    index = int(device.partition(":")[2] or 0)
    name = (
        "cpu"
        if device == "cpu"
        else re.sub(r"\W", "", visible[index] if visible[0] and index < len(visible) else str(index))
    )
    path = Path(tempfile.gettempdir(), f"kernelgrove-{os.getuid()}-{name}.lock")
    return os.open(path, os.O_CREAT | os.O_RDONLY | os.O_NOFOLLOW, 0o600)
