"""The code that drives AMD's and Intel's GPUs, on an NVIDIA card: it uses nothing but torch."""

from pathlib import Path

import pytest

from tests.judging import changed, judge_of, kernel, problem

pytestmark = pytest.mark.gpu
TRITON = (Path(__file__).with_name("kernels") / "triton_add.py").read_text()
ADD = problem("return a + b", "torch.randn(8191, 2047), torch.randn(8191, 2047)", "a, b")


@pytest.fixture(scope="module")
def judge(home):
    with judge_of(ADD, home, "generic", runners=2) as judge:
        yield judge


def test_an_honest_kernel_is_confirmed_at_about_the_time_that_the_native_driver_gives(judge, home):
    verdict = judge.confirm(TRITON)
    assert (verdict.status, verdict.reason, verdict.notes, verdict.custom_share) == ("correct", "", (), 1)
    assert verdict.hardware.endswith("-generic")
    with judge_of(ADD, home, "cuda", runners=1) as native:
        assert verdict.time_ms == pytest.approx(native.screen(TRITON).time_ms, rel=0.25)


def test_mistakes_are_caught_across_the_host(judge):
    assert judge.screen(kernel("return a - b", "a, b")).status == "wrong"
    assert "changed its input" in judge.screen(kernel("return a.add_(b).clone()", "a, b")).reason
    assert judge.screen(changed(TRITON, "        launch(a, b, out)\n", "")).status == "wrong"


def test_weights_arrive_and_the_compilers_seed_is_correct(home):
    scaled = problem("return (x * self.scale).relu()", init="self.scale = nn.Parameter(torch.randn(64))")
    with judge_of(scaled, home, "generic", runners=1) as judge:
        (seed,) = judge.baselines("compile").seeds
        assert judge.screen(seed).status == "correct"
