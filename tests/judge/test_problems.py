"""What problems may be like: those that are refused, and those on which an honest kernel must pass."""

import asyncio
import fcntl
import os
import re
import threading
import time

import pytest

from kernelgrove import InputError, Kernel, Problem
from kernelgrove.problem import ToleranceRule
from tests.judging import EXAMPLES, ROOT, changed, judge_of, kernel, problem
from workers.devices.detection import device_lock
from workers.jobs import Screen


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (problem("return x @ x"), r"the reference raised RuntimeError: .*\(line 1\d: return x @ x\)"),
        (problem(top="import my_layers"), "my_layers.*--include"),
        (problem("return x + torch.rand_like(x)"), "disagrees with itself"),
        (problem("return torch.softmax(x, 1).sum(1)"), "is the same for every input"),
        (problem("return x[x > 0]"), "change from call to call"),
        (problem(inputs="torch.randn(10**6, 10**6)"), "too large for the device's memory"),
        (problem("return x.view(-1, 1, 1, 1) * x.view(-1, 1, 1) * x.view(-1, 1) * x.view(-1)"), "too large"),
        (problem(top="KERNELGROVE = {'trainig': True}"), "unknown key 'trainig'"),
        (problem("import ctypes\nctypes.string_at(0)"), "problem's own code, the judge was ended by signal 11"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused(home, bad, message):
    with pytest.raises(InputError, match=message), judge_of(bad, home):
        pass


def test_scalars_nesting_strides_and_integers_arrive_as_they_are(home):
    inputs = "{'a': torch.randn(8, 16).T, 'b': [torch.randn(8).expand(16, 8), 0.5]}, "
    inputs += "torch.arange(16) % 3 == 0, 'sum', torch.tensor(3)"
    forward = """
    assert d["a"].stride() == (1, 16) and d["b"][0].stride() == (0, 1) and mask.dtype == torch.bool and how == "sum"
    y = d["a"] * d["b"][0] * d["b"][1] + count
    return {"y": y.T, "rest": (y[mask].sum().item(), None, y > 3), "z": torch.fft.rfft(y), "none": y[:0]}
    """
    with judge_of(problem(forward, inputs, "d, mask, how, count"), home) as judge:
        verdict = judge.screen(kernel(forward, "d, mask, how, count"))
        assert verdict.status == "correct", verdict.reason
        assert (
            "output['y']["
            in judge.screen(kernel(changed(forward, "y.T", "y.view_as(y).T + 1"), "d, mask, how, count")).reason
        )


def test_inputs_that_the_reference_changes_must_be_changed_alike(home):
    forward = "cache[0] += x[0]\nreturn x + cache"
    with judge_of(problem(forward, "torch.randn(8, 64), torch.randn(8, 64)", "x, cache"), home) as judge:
        assert judge.screen(kernel(forward, "x, cache")).status == "correct"
        assert (
            "cache (changed in place)[0, "
            in judge.screen(kernel("cache = cache.clone()\n" + forward, "x, cache")).reason
        )


@pytest.mark.parametrize("sliced", ["", "if x.dtype == torch.float64 and len(x) > 8:\n    raise MemoryError\n"])
def test_ties_may_be_broken_either_way(home, sliced):
    with judge_of(problem(f"{sliced}return x.topk(4)", "torch.randint(0, 9, (64, 32)).float()"), home) as judge:
        other_way = "values, indices = x.flip(1).sort(dim=1, descending=True, stable=True)\nreturn values[:, :4], "
        other_way += "31 - indices[:, :4]"
        assert judge.screen(kernel(other_way)).status == "correct"
        assert (
            "picks one index twice" in judge.screen(kernel("v, i = x.topk(4)\nreturn v, i[:, :1].expand(-1, 4)")).reason
        )
        assert "picks the value" in judge.screen(kernel("return x.topk(4)[0], x.topk(5)[1][:, 1:]")).reason
        assert "outside 0 to 31" in judge.screen(kernel("v, i = x.topk(4)\nreturn v, i - 32")).reason


def test_a_softmax_must_be_stable_and_right_in_its_small_values(home):
    with judge_of(Problem.load(EXAMPLES / "vocab_softmax.py", {"tokens": 4, "vocab": 8192}), home) as judge:

        def verdict(result):
            return judge.screen(
                kernel(f"z = logits.float() / t[:, None]\np = z.softmax(-1)\nreturn {result}", "logits, t")
            )

        assert (
            verdict("(e := (z - z.amax(-1, keepdim=True)).exp()) / e.flip(-1).sum(-1, keepdim=True)").status
            == "correct"
        )
        assert "input variant" in verdict("z.exp() / z.exp().sum(-1, keepdim=True)").reason
        assert "wrong in its small values" in verdict("p * (1 + 1e-4 * (p < 8 * p.median()))").reason


def test_declarations_narrow_the_domain_and_widen_the_tolerance(home):
    top = "KERNELGROVE = {'fixed_sign': ['x'], 'precision': 'bfloat16', 'training': True}"
    init = "self.norm = nn.BatchNorm1d(64)"
    with judge_of(problem("return self.norm(x.relu())", "torch.rand(32, 64)", init=init, top=top), home) as judge:
        assert judge.vetted.input_variants == ("x × 64", "x ÷ 64")
        verdict = judge.confirm(kernel("assert self.training\nreturn self.norm(x).bfloat16().float()", init=init))
        assert verdict.status == "correct", verdict.reason


def test_the_tolerance_can_be_overridden(home):
    loose = problem().model_copy(update={"tolerance": ToleranceRule(atol=0.5, rtol=1e-4)})
    with judge_of(loose, home) as judge:
        verdict = judge.screen(kernel("return 2 * x + 1.4"))
        assert (verdict.status, verdict.tolerance[0].largest_limit) == ("correct", 0.5)
        assert judge.screen(kernel("return 2 * x + 1.6")).status == "wrong"


def test_included_samples_are_perturbed_so_that_no_answer_can_be_kept(home):
    includes = {"layers/__init__.py": b"def double(x): return 2 * x", "sample.txt": b"1 -2 3 4"}
    inputs = "torch.tensor([float(word) for word in open('sample.txt').read().split()])"
    sampled = problem("return layers.double(x)", inputs, top="import layers").model_copy(update={"includes": includes})
    with judge_of(sampled, home) as judge:
        assert "perturbed" in judge.vetted.warnings[0]
        assert judge.screen(kernel("return layers.double(x)", top="import layers")).status == "correct"
        assert judge.screen(kernel("return torch.tensor([2.0, -4, 6, 8])")).status == "wrong"


def test_the_truth_is_made_in_slices_where_float64_does_not_fit(home):
    forward = "if x.dtype == torch.float64 and len(x) > 4:\n    raise MemoryError\nreturn x.cumsum(1)"
    with judge_of(problem(forward), home) as judge:
        assert judge.vetted.warnings == ()
        assert judge.screen(kernel("return x.double().cumsum(1).float()")).tolerance[0].largest == 0
    with (
        pytest.raises(InputError, match="too large"),
        judge_of(problem(changed(forward, "cumsum(1)", "softmax(0)")), home),
    ):
        pass


def test_where_memory_is_tight_no_first_call_runs_beside_other_work(home):
    tight = problem(top="import workers.judge.bench\nworkers.judge.bench.ROOMY_COPIES = float('inf')")
    telling = kernel(
        "began = time.time()\ntime.sleep(1)\nraise ValueError(f'<{began} {time.time()}>')", top="import time"
    )

    async def both(executor):
        return await asyncio.gather(*(executor.judge(Screen(source=telling)) for _ in range(2)))

    with judge_of(tight, home, runners=2) as judge:
        spans = [re.search(r"<([\d.]+) ([\d.]+)>", one.reason).groups() for one in judge.run(both(judge.executor))]
        earlier, later = sorted(tuple(map(float, span)) for span in spans)
        assert earlier[1] <= later[0]
        assert judge.confirm(kernel()).speedup.keys() == {"eager"}


def test_a_judge_waits_while_another_has_the_device(home):
    with judge_of(problem(), home) as judge:
        assert judge.screen(kernel()).status == "correct"
        fcntl.flock(other := device_lock("cpu"), fcntl.LOCK_EX)
        held_until = time.time() + 2
        threading.Timer(2, os.close, [other]).start()
        verdict = judge.screen(kernel("raise ValueError(f'<{time.time()}>')", top="import time"))
    assert float(re.search(r"<([\d.]+)>", verdict.reason)[1]) >= held_until


def test_a_reference_without_a_float64_form_is_its_own_truth(home):
    forward = "return (x.view(torch.int32) & 0x7FFFFFFF).view(torch.float32).view(32, 64)"
    with judge_of(problem(forward), home) as judge:
        assert "cannot run in float64" in judge.vetted.warnings[0]
        assert judge.screen(kernel("return x.abs()")).status == "correct"


def test_tritons_interpreter_checks_and_gives_no_time(home):
    source = (ROOT / "tests/gpu/kernels/triton_add.py").read_text()
    with judge_of(problem("return a + b", "torch.randn(1500), torch.randn(1500)", "a, b"), home) as judge:
        verdict = judge.confirm(source)
        assert (verdict.status, verdict.time_ms, verdict.speedup) == ("correct", None, {}), verdict.reason
        assert judge.screen(changed(source, "total, offsets < count", "total, offsets < count - 1")).status == "wrong"


def test_the_interpreter_has_libdevice_and_loops_to_a_bound_that_is_an_argument(home):
    top = """
    import triton
    import triton.language as tl
    from triton.language.extra import libdevice
    from triton.language.extra.libdevice import rsqrt

    @triton.jit
    def run(x_ptr, out_ptr, count, scale):
        for start in range(0, count, 64):
            offsets = start + tl.arange(0, 64)
            x = tl.load(x_ptr + offsets, offsets < count)
            value = libdevice.pow(libdevice.tanh(x), 2.0) * rsqrt(scale)
            tl.store(out_ptr + offsets, tl.where(libdevice.isnan(x), 0.0, value), offsets < count)
    """
    source = kernel("out = torch.empty_like(x)\nrun[(1,)](x, out, len(x), 4.0)\nreturn out", top=top)
    with judge_of(problem("return x.tanh() ** 2 / 2", "torch.randn(200)"), home) as judge:
        verdict = judge.screen(source)
        assert verdict.status == "correct", verdict.reason
        assert judge.screen(changed(source, "tanh(x)", "erf(x)")).status == "wrong"
        assert "has no libdevice.j0" in judge.screen(changed(source, "tanh(x)", "j0(x)")).reason
        assert "takes no fp16" in judge.screen(changed(source, "tanh(x)", "tanh(x.to(tl.float16))")).reason


def test_load_inline_works_and_counts_as_own_code(home):
    top = '''
    from torch.utils.cpp_extension import load_inline
    SOURCE = """#include <pybind11/pybind11.h>
    void affine(long x, long out, long n) { for (long i = 0; i < n; i++) ((float*)out)[i] = 2 * ((float*)x)[i] + 1; }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("affine", affine); }"""
    module = load_inline("mine", SOURCE, no_implicit_headers=True)
    '''
    forward = "out = torch.empty_like(x)\nmodule.affine(x.data_ptr(), out.data_ptr(), x.numel())\nreturn out"
    with judge_of(problem(inputs="torch.randn(512, 1024)"), home) as judge:
        verdict = judge.screen(kernel(forward, top=top), timeout=300)
    assert verdict.status == "correct", verdict.reason
    assert verdict.profile.launches[0].custom
    assert Kernel(source=kernel(forward, top=top)).language == "cpp"


def test_a_deep_network_with_untrained_statistics_still_depends_on_its_input(home):
    init = "self.layers = nn.Sequential(*(m for _ in range(30) for m in (nn.Linear(64, 64), "
    init += "nn.BatchNorm1d(64), nn.ReLU())))"
    with judge_of(problem("return self.layers(x)", init=init), home) as judge:
        assert judge.screen(kernel("return self.layers(x)", init=init)).status == "correct"
        assert judge.screen(kernel("return self.layers(x * 0)", init=init)).status == "wrong"


def test_attention_is_spared_the_largest_inputs(home):
    with judge_of(problem("return (x @ x.mT / 8).softmax(-1) @ x", "torch.randn(2, 16, 8)"), home) as judge:
        assert "x negated" in judge.vetted.input_variants
        assert "x × 2²⁰" not in judge.vetted.input_variants
