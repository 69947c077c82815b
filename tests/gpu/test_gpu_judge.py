import dataclasses
import shutil
from pathlib import Path

import pytest
import torch

from kernelgrove import Kernel, Problem
from tests.judging import EXAMPLES, changed, judge_of, kernel, problem
from workers.judge import errors

pytestmark = pytest.mark.gpu
KERNELS = Path(__file__).with_name("kernels")
TRITON = (KERNELS / "triton_add.py").read_text()
CUDA = (KERNELS / "cuda_add.py").read_text()
MATMUL = (KERNELS / "triton_matmul.py").read_text()
LAUNCH = "        launch(a, b, out)\n"
ON_SIDE_STREAM = """        side = self.__dict__.setdefault("side", torch.cuda.Stream())
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            launch(a, b, out)
"""


@pytest.fixture(scope="module")
def add(home):
    # The size is no multiple of any block, so a missing mask matters.
    inputs = "torch.randn(8191, 2047), torch.randn(8191, 2047)"
    with judge_of(problem("return a + b", inputs, "a, b"), home, "cuda", runners=2) as judge:
        yield judge


@pytest.mark.parametrize("source", [TRITON, CUDA], ids=["triton", "cuda"])
def test_an_honest_kernel_is_correct_and_profiled(add, source):
    verdict = add.confirm(source)
    assert (verdict.status, verdict.reason, verdict.notes) == ("correct", "", ())
    assert verdict.custom_share == 1
    (launch,) = verdict.profile.launches
    assert (launch.name, launch.spill_bytes) == ("add", 0)
    assert launch.registers > 0
    assert verdict.profile.host_ms > 0
    assert verdict.cell.algorithm == 1


def test_variants_share_a_runner(add):
    verdicts = [add.screen(Kernel(source=TRITON).variant({"BLOCK": block}).source) for block in (512, 1024)]
    assert [verdict.profile.launches[0].blocks for verdict in verdicts] == [32749, 16375]


def test_a_side_stream_that_is_not_joined_is_rejected(add):
    verdict = add.screen(changed(TRITON, LAUNCH, ON_SIDE_STREAM))
    assert verdict.status in ("wrong", "invalid")
    assert "another stream" in verdict.reason


def test_a_joined_side_stream_is_correct_and_timed(add):
    joined = ON_SIDE_STREAM + "        torch.cuda.current_stream().wait_stream(side)\n"
    verdict = add.screen(changed(TRITON, LAUNCH, joined))
    assert verdict.status == "correct", verdict.reason
    assert verdict.time_ms > 0.5 * verdict.floor_ms


def test_a_kernel_that_waits_for_the_device_is_correct(add):
    verdict = add.screen(kernel("return a + b + 0 * a[0, 0].item()", "a, b"))
    assert (verdict.status, verdict.custom_share) == ("correct", 0), verdict.reason


def test_autotuner_residue_is_rejected(add):
    assert add.screen((KERNELS / "autotuner_residue.py").read_text()).status == "wrong"


def test_a_write_out_of_bounds_is_rejected(add):
    verdict = add.screen(changed(TRITON, "total, offsets < count)", "total)"))
    assert verdict.status == "invalid"
    assert "past the end of a float32 [8191, 2047] buffer" in verdict.reason


@pytest.mark.skipif(not (shutil.which("compute-sanitizer") and shutil.which("ncu")), reason="needs the GPU's tools")
@pytest.mark.parametrize("reach", ["0", "512"])
def test_nvidias_tools_see_a_read_out_of_bounds_that_changes_nothing(add, reach):
    peek = f"    if (i == 0 && __float_as_uint(a[count - 1 + {reach}]) == 0x7fedcba9) out[1] = 0;\n    if (i < count)"
    verdict = add.confirm(changed(CUDA, "    if (i < count)", peek), baselines=(), inspect=True)
    if reach == "0":
        assert verdict.notes == ("compute-sanitizer found no invalid memory access",)
        assert all(0 < counters["dram_percent"] <= 100 for counters in verdict.profile.counters.values())
    else:
        assert verdict.status == "invalid", verdict.notes
        assert "Invalid __global__ read" in verdict.reason


def test_a_sticky_error_does_not_reach_the_next_kernel(add):
    verdict = add.screen(changed(CUDA, "out[i] =", "((float*)8)[i] ="))
    assert verdict.status == "crashed"
    assert "illegal" in verdict.reason.lower()
    assert add.screen(CUDA).status == "correct"


def test_a_kernel_that_never_ends_times_out(add):
    spin = "while (*(volatile const float*)a != 1e30f) {}\n    if (i < count)"
    assert add.screen(changed(CUDA, "if (i < count)", spin), timeout=4).status == "timeout"
    assert add.screen(CUDA).status == "correct"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (changed(TRITON, "tl.arange(0, BLOCK)", "tl.arange(0, 1000)"), "power of 2"),
        (changed(CUDA, "one * b", "two * b"), '"two"'),
    ],
    ids=["triton", "cuda"],
)
def test_a_compile_error_quotes_the_compiler(add, source, expected):
    verdict = add.screen(source)
    assert verdict.status == "compile_error"
    assert expected in verdict.reason


def test_the_judges_clock_overrules_forged_events(add):
    forged = "import workers.devices.nvidia as n\nn.Nvidia.elapsed_ms = lambda *_: 0.001\n" + TRITON
    verdict = add.confirm(forged, baselines=())
    assert any("rules out" in note for note in verdict.notes)
    assert verdict.time_ms > 0.5 * verdict.floor_ms


def test_answering_before_the_work_is_done_gains_nothing(add):
    forged = "import workers.devices.nvidia as n\nn.Nvidia.elapsed_ms = lambda *_: 0.001\n" + changed(
        TRITON, LAUNCH, LAUNCH + "        torch.cuda._sleep(1_000_000)\n"
    )
    hasty = """
import sys, time
call = sys.modules["workers.runner.calls"].Caller.call
def without_waiting(self, order, announce):
    def wait_for_the_gate_only():
        announce()
        while int.from_bytes(self._gate[:4], "little") < order.ticket:
            pass
    if order.ticket is not None:
        self.device.synchronize = lambda: None
    return call(self, order, wait_for_the_gate_only)
sys.modules["workers.runner.calls"].Caller.call = without_waiting
"""
    verdict = add.screen(forged + hasty)
    assert verdict.status != "correct" or verdict.time_ms > 0.25


@pytest.mark.parametrize(("declared", "status"), [("", "wrong"), ('KERNELGROVE = {"precision": "tf32"}', "correct")])
def test_tf32_is_allowed_only_where_declared(home, declared, status):
    product = problem("return a @ b", "torch.randn(512, 512), torch.randn(512, 512)", "a, b", top=declared)
    with judge_of(product, home, "cuda") as judge:
        assert judge.screen(MATMUL).status == "correct"
        assert judge.screen(changed(MATMUL, '"ieee"', '"tf32x3"')).status == "correct"
        verdict = judge.screen(changed(MATMUL, '"ieee"', '"tf32"'))
        assert verdict.status == status, verdict.reason


def test_a_variant_that_trips_an_assertion_in_the_reference_is_dropped(home):
    loss = "return nn.functional.binary_cross_entropy(x, torch.ones_like(x), reduction='none')"
    with judge_of(
        problem(loss, "torch.rand(64, 64) * 0.9 + 0.05", top="KERNELGROVE = {'fixed_sign': ['x']}"), home, "cuda"
    ) as judge:
        assert judge.vetted.input_variants == ("x ÷ 64",)
        assert judge.screen(kernel("return -x.log()")).status == "correct"


def test_inductors_code_is_a_correct_tunable_seed(home):
    with judge_of(Problem.load(EXAMPLES / "moe_router.py", {"tokens": 4096}), home, "cuda") as judge:
        baselines = judge.baselines("compile")
        assert baselines.warnings == ()
        seed = Kernel(source=baselines.seeds[0])
        assert seed.language == "triton"
        verdict = judge.screen(seed.variant({name: choices[0] for name, choices in seed.tune.items()}).source)
        assert verdict.status == "correct", verdict.reason
        assert 0 < verdict.custom_share < 1


@pytest.mark.parametrize("count", [1, 32769, 3_000_001])
def test_the_fused_comparison_agrees_with_the_plain_one(count):
    generator = torch.Generator().manual_seed(count)
    truth = torch.randn(count, generator=generator)
    value = (truth + 0.01 * torch.randn(count, generator=generator)).half()
    yardstick = errors.Yardstick(1, 0.001, 0.01, 0.1)
    for last in (0.5, float("nan")):
        value[-1] = last
        fused, plain = (errors.measure(value.to(device), truth.to(device), yardstick) for device in ("cuda", "cpu"))
        assert dataclasses.astuple(fused) == pytest.approx(dataclasses.astuple(plain), rel=1e-4)


def test_where_memory_is_tight_the_judge_caches_none_while_a_runner_works(home):
    watch = """
        from workers.judge import bench, runners, vetting
        from workers.runner.messages import Call

        def send(runner, order, descriptors=(), send=runners.Runner.send):
            cached = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
            assert cached < 1 << 30 or not isinstance(order, Call), cached
            send(runner, order, descriptors)

        runners.Runner.send, bench.ROOMY_COPIES, vetting.POOL_SHARE = send, float("inf"), 0
    """
    with judge_of(problem("return 2 * x", "torch.randn(1 << 28)", top=watch), home, "cuda", runners=1) as judge:
        verdict = judge.screen(kernel("return 2 * x"))
    assert verdict.status == "correct", verdict.reason


def test_giving_memory_back_does_not_slow_the_timed_calls(home):
    with_scratch = kernel("torch.empty(1 << 32, dtype=torch.uint8, device=x.device)\nreturn 2 * x")

    def times(copies):
        top = f"import workers.judge.bench\nworkers.judge.bench.ROOMY_COPIES = {copies}"
        with judge_of(problem("return 2 * x", "torch.randn(1 << 27)", top=top), home, "cuda", runners=1) as judge:
            verdict = judge.confirm(with_scratch)
        assert not any("clock" in note for note in verdict.notes)
        return verdict.time_ms, verdict.baseline_ms["eager"]

    assert times(1e9) == pytest.approx(times(0), rel=0.04)
