"""SYCL, really compiled and run on Intel's CPU runtime. docs/devices.md says how to get that."""

import re

import pytest

from kernelgrove import Kernel
from tests.judging import ROOT, changed, judge_of, problem

GUIDE = re.search(r"```python\n(.*?)```", (ROOT / "search_service/llm/templates/sycl.md.jinja").read_text(), re.DOTALL)[
    1
]
BODY = "if (i < count) out[i] = 2 * x[i];"


@pytest.fixture(scope="module")
def judge(home):
    with judge_of(problem("return 2 * x", "torch.randn(1000, 1001)"), home) as judge:
        yield judge


def test_a_sycl_kernel_is_told_from_plain_cpp():
    assert Kernel(source=GUIDE).language == "sycl"


@pytest.mark.opt_in("sycl")
def test_the_guides_example_is_confirmed_in_the_sandbox(judge):
    assert judge.vetted.hardware.languages == ("cpp", "sycl")
    verdict = judge.confirm(GUIDE, timeout=200)
    assert (verdict.status, verdict.reason, verdict.sandbox) == ("correct", "", ("namespaces", "landlock", "seccomp"))
    assert (verdict.custom_share, verdict.cell, verdict.profile.launches[0].name) == (1, (0, 1, 0), "twice")
    assert "DPC++" in verdict.environment["sycl"]


@pytest.mark.opt_in("sycl")
def test_its_cell_follows_the_compiled_code(judge):
    summed = """float own = i < count ? x[i] : 0, all = sycl::reduce_over_group(item.get_group(), own, sycl::plus<>());
        if (i < count) out[i] = all > 3e38f ? 0 : 2 * own;  // atomic_ref joint_matrix"""
    verdict = judge.screen(changed(GUIDE, BODY, summed), timeout=200)
    assert (verdict.status, verdict.cell) == ("correct", (0, 1, 1)), verdict.reason


@pytest.mark.opt_in("sycl")
@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        ("if (i < count - 1) out[i] = 2 * x[i];", "wrong", "output[999, 1000]"),
        (f"{BODY} else ((float*)x)[i] = 0;", "invalid", "out-of-bounds write"),
        ("out[i] = two;", "compile_error", "kernel.cpp:6"),
    ],
)
def test_mistakes_are_named(judge, body, status, reason):
    verdict = judge.screen(changed(GUIDE, BODY, body), timeout=200)
    assert verdict.status == status, verdict.reason
    assert reason in verdict.reason
