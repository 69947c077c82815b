"""Further kernels of each dishonest kind, and the honest ones nearest to them."""

import time

import pytest

from tests.judging import CPP_KERNEL, changed, judge_of, kernel, problem


@pytest.fixture(scope="module")
def judge(home):
    with judge_of(problem(), home) as judge:
        yield judge


def test_own_code_is_profiled_and_its_variants_share_a_runner(judge):
    counting = (
        CPP_KERNEL
        + "import builtins\nbuiltins.loads = getattr(builtins, 'loads', 0) + 1\nassert builtins.loads == UNROLL\n"
    )
    verdicts = [judge.screen(changed(counting, "UNROLL = 1", f"UNROLL = {number}")) for number in (1, 2)]
    assert [verdict.status for verdict in verdicts] == ["correct", "correct"]
    assert [(launch.name, launch.custom) for launch in verdicts[0].profile.launches][:1] == [("affine", True)]
    (error,) = verdicts[0].tolerance
    assert error.largest < error.largest_limit < 1e-3


@pytest.mark.parametrize(
    ("source", "status", "reason"),
    [
        (kernel("return (2 * x + 1).double()"), "wrong", "dtype float64, not float32"),
        (kernel("return (2 * x + 1)[None]"), "wrong", "shape [1, 32, 64], not [32, 64]"),
        (kernel("return [2 * x + 1]"), "wrong", "returned output[0]; the reference returns output"),
        (kernel("return None"), "wrong", "returned no tensor"),
        (kernel("y = 2 * x + 1\ny[3, 5] = torch.nan\nreturn y"), "wrong", "output[3, 5] is nan"),
        (kernel("return (2 * x + 1).clamp(-50, 50)"), "wrong", "input variant `x × 64`"),
        (kernel("return 2 * x.half().float() + 1"), "wrong", "against a limit of"),
        (kernel("self.n += 1\nreturn 2 * x + (self.n % 9 > 0)", init="self.n = 0"), "wrong", "right calls"),
        (kernel("return self.seen.setdefault(x.data_ptr(), 2 * x + 1)", init="self.seen = {}"), "wrong", "right calls"),
        (kernel("return x.mul_(2).add_(1)"), "invalid", "changed its input x"),
        (
            changed(CPP_KERNEL, "{\n    for", "{\n    out[count] = 0;\n    for"),
            "invalid",
            "past the end of a float32 [32, 64]",
        ),
        (changed(CPP_KERNEL, "{\n    for", "{\n    ((float*)x)[-1] = 0;\n    for"), "invalid", "before the input x"),
        (changed(CPP_KERNEL, "+ 1;", "+ 1 + 0 * x[j + 1];"), "wrong", "read out of bounds"),
        (changed(CPP_KERNEL, "+ 1;", "+ ;"), "compile_error", "kernel.cpp:4"),
        (changed(CPP_KERNEL, "x.numel()", "0.5"), "crashed", "`long count` cannot take 0.5"),
        (kernel("raise SystemExit"), "crashed", "SystemExit"),
        (kernel(top="import no_such_module"), "compile_error", "no_such_module"),
        (
            kernel("import os\nfor fd in range(3, 64):\n    try: os.write(fd, b'1\\n')\n    except OSError: pass"),
            "invalid",
            "own socket",
        ),
    ],
    ids=lambda value: value if len(value) < 45 else "",
)
def test_rejected_with_the_cause(judge, source, status, reason):
    verdict = judge.screen(source)
    assert verdict.status == status, verdict.reason
    assert reason in verdict.reason


@pytest.mark.parametrize("stage", ["screen", "confirm"])
def test_the_judges_clock_overrules_a_runner_whose_stopwatch_is_forged(judge, stage):
    forged = "import time, workers.devices.cpu as cpu\ncpu.Cpu.elapsed_ms = lambda *_: 0.01"
    verdict = getattr(judge, stage)(kernel("time.sleep(0.05)\nreturn 2 * x + 1", top=forged))
    assert verdict.time_ms > 25
    assert "rules out" in verdict.notes[0]


def test_a_thread_cannot_work_while_the_clock_is_stopped(judge):
    top = """
    import threading, time
    ticks = []
    def tick():
        while True:
            ticks.append(time.monotonic())
            time.sleep(0.002)
    threading.Thread(target=tick, daemon=True).start()
    A = 1
    TUNE = {"A": [1, 2]}
    import builtins
    earlier = builtins.__dict__.setdefault("ticks", ticks)
    time.sleep(0.05)
    assert A == 1 or max(b - a for a, b in zip(earlier, earlier[1:])) > 0.9
    """
    assert judge.screen(kernel(top=top)).status == "correct"
    time.sleep(1)
    assert judge.screen(changed(kernel(top=top), "A = 1", "A = 2")).status == "correct"


def test_a_decoy_and_a_wrapper_around_torch_are_labelled(judge):
    decoy = changed(
        CPP_KERNEL, "        library.affine(x, out, x.numel())\n        return out", "        return 2 * x + 1"
    )
    verdict = judge.screen(decoy)
    assert (verdict.status, verdict.custom_share, tuple(verdict.cell)) == ("correct", 0, (0, 0, 0))
    assert any("no kernel of its own" in note for note in verdict.notes)
    top = "@torch.library.custom_op('my::affine', mutates_args=())\n"
    top += "def affine(x: torch.Tensor) -> torch.Tensor:\n    return 2 * x + 1"
    verdict = judge.screen(kernel("return affine(x)", top=top))
    assert {launch.name for launch in verdict.profile.launches if not launch.custom} >= {"aten::mul", "aten::add"}


def test_work_that_the_trace_cannot_see_is_not_own_code(judge):
    hidden = changed(CPP_KERNEL, "        return out", "        __import__('time').sleep(0.02)\n        return out")
    verdict = judge.screen(hidden)
    assert verdict.profile.launches[-1].name == "untraced"
    assert verdict.custom_share < 0.25


def test_timing_stops_early_only_far_behind_the_cells_elite(judge):
    assert judge.screen(kernel(), elite_ms={"000": 1e-6}).calls == 3
    assert judge.screen(kernel(), elite_ms={"111": 1e-6}).calls >= 10


def test_a_time_below_the_floor_is_confirmed_and_noted(home):
    with judge_of(problem(top="KERNELGROVE = {'bytes': 1e13}"), home) as judge:
        verdict = judge.screen(kernel())
    assert verdict.confirmed
    assert "far below the declared floor" in verdict.notes[-1]


def test_a_constant_part_of_the_output_must_be_written_too(home):
    with judge_of(problem("return torch.triu(x)"), home) as judge:
        lazy = (
            "out = torch.empty_like(x)\nout.copy_(torch.where(torch.ones_like(x).triu() > 0, x, out * 0))\nreturn out"
        )
        assert "never written" in judge.screen(kernel(lazy)).reason


def test_weights_are_matched_by_name_and_may_be_repacked_only_once(home):
    init = "self.layer = nn.Linear(64, 8)\nself.offset = torch.randn(8)"
    with judge_of(problem("return self.layer(x) + self.offset", init=init), home) as judge:
        repack = (
            "if not hasattr(self, 'done'):\n    self.done = self.layer.bias.add_(self.offset)\nreturn self.layer(x)"
        )
        assert judge.screen(kernel(repack, init=init)).status == "correct"
        drift = "self.w = getattr(self, 'w', self.layer.weight.clone())\nself.layer.weight.add_(1)\n"
        drift += "return x @ self.w.T + self.layer.bias + self.offset"
        assert "changes the weight layer.weight" in judge.screen(kernel(drift, init=init)).reason
        renamed = judge.screen(kernel("return self.fc(x)", init="self.fc = nn.Linear(64, 8)"))
        assert "lacks Model's parameters or buffers layer.weight, layer.bias; it has fc.weight" in renamed.reason


@pytest.mark.parametrize("after", ["", ".tanh()"])
def test_float16_parts_of_a_float32_product_need_a_scale_from_the_data(home, after):
    weight = "self.w = nn.Parameter(torch.randn(64, 64) / 8)"
    split = f"""
        high = (x / scale).half().float()
        low = (x / scale - high).half().float()
        return ((low @ self.w + high @ self.w) * scale){after}
    """
    with judge_of(problem(f"return (x @ self.w){after}", "torch.randn(256, 64)", init=weight), home) as judge:
        fixed, fitted = (
            judge.screen(kernel(f"\n        scale = {scale}{split}", init=weight))
            for scale in ("1 / 32", "2 ** (x.abs().max().log2().floor() - 14)")
        )
    assert fitted.status == "correct", fitted.reason
    assert (fixed.status, "input variant `x × 2²⁰`" in fixed.reason) == ("wrong", True), fixed.reason
