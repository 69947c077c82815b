"""What can be tested of AMD's and Intel's GPUs without one: torch's answers about the card are made up here."""

import os
from types import SimpleNamespace

import pytest
import torch

from kernelgrove import InputError
from workers.devices import detection, generic
from workers.devices.device import SharedMemory


@pytest.fixture
def built_for(monkeypatch):
    def pretend(version, count):
        for name in ("cuda", "hip", "xpu"):
            monkeypatch.setattr(torch.version, name, "7.0" if name == version else None)
        runtime = torch.xpu if version == "xpu" else torch.cuda
        monkeypatch.setattr(runtime, "is_available", lambda: count > 0)
        monkeypatch.setattr(runtime, "device_count", lambda: count)

    return pretend


@pytest.mark.parametrize(
    ("version", "count", "wanted", "chosen"),
    [
        ("hip", 2, "auto", "rocm:0"),
        ("hip", 2, "cuda:1", "rocm:1"),
        ("hip", 0, "auto", "cpu"),
        ("xpu", 1, "auto", "xpu:0"),
        ("cuda", 1, "cuda", "cuda:0"),
        ("cuda", 1, "generic", "generic:0"),
        (None, 0, "auto", "cpu"),
    ],
)
def test_the_build_of_torch_decides_the_kind_of_gpu(built_for, version, count, wanted, chosen):
    built_for(version, count)
    assert detection.choose_device(wanted) == chosen


@pytest.mark.parametrize(
    ("version", "wanted", "cause"),
    [
        ("hip", "rocm:2", "2 usable AMD GPUs"),
        ("cuda", "xpu", "built without XPU"),
        ("xpu", "rocm", "without ROCm"),
        ("xpu", "gpu", "unknown"),
    ],
)
def test_an_absent_device_is_refused_with_the_cause(built_for, version, wanted, cause):
    built_for(version, 2)
    with pytest.raises(InputError, match=cause):
        detection.choose_device(wanted)


def test_cards_get_their_classes():
    amd = SimpleNamespace(
        name="AMD Instinct MI300X", gcnArchName="gfx942:sramecc+:xnack-", multi_processor_count=304, warp_size=64
    )
    intel = SimpleNamespace(
        name="Intel(R) Data Center GPU Max 1550", gpu_subslice_count=64, driver_version="1", sub_group_sizes=[16]
    )
    found = [generic.describe("rocm", amd, "cuda:0"), generic.describe("xpu", intel, "xpu:0")]
    assert [hardware.name for hardware in found] == ["amd-instinct-mi300x-gfx942", "intel-data-center-gpu-max-1550"]
    assert [hardware.languages[0] for hardware in found] == ["triton", "triton"]


def test_staged_memory_carries_only_what_is_published():
    host = torch.zeros(8, dtype=torch.uint8)
    first, second = (SharedMemory(torch.zeros_like(host), -1, os.getpid, host) for _ in range(2))
    first.data.fill_(7)
    first.publish(first.data[2:5])
    second.refresh(second.data[3:])
    assert second.data.tolist() == [0, 0, 0, 7, 7, 0, 0, 0]
