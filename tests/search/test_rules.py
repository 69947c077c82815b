"""Every rule's result goes through a real compiler."""

import ast
import inspect
import itertools
import runpy

import pytest
import torch
import triton
from hypothesis import given
from hypothesis import strategies as st
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import kernelgrove.runtime
from kernelgrove import Kernel
from kernelgrove.runtime import nvrtc
from kernelgrove.runtime.arguments import with_defines
from search_service import rules
from search_service.rules import native, sizes
from search_service.rules import triton as triton_rules
from tests.judging import CPP_KERNEL, changed
from workers import rewrites
from workers.languages import cpp as cpp_language
from workers.languages import ptx

TRITON = """import torch
import triton
import triton.language as tl
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.triton_helpers import libdevice

BLOCK = 1024  # ünïcode before the edits


@triton.jit
def rows(x_ptr, out_ptr, count, BLOCK: tl.constexpr = 1024):
    peak, total = tl.full([BLOCK], float("-inf"), tl.float32), tl.full([BLOCK], 0, tl.float32)
    for start in range(0, count, BLOCK):
        x = tl.load(
            x_ptr + start + tl.arange(0, BLOCK),  # a comment, (with a comma)
        )
        peak, total = triton_helpers.online_softmax_combine(peak, total, libdevice.tanh(x), False)
    top = triton_helpers.max2(peak, 0)
    tl.store(out_ptr + tl.arange(0, BLOCK), (tl.sigmoid(total) * libdevice.exp(peak - top)))


class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        rows[(1,)](x, out, x.numel(), BLOCK)
        return out
"""
CUDA = '''from kernelgrove.runtime import cuda

THREADS = 64
TUNE = {"THREADS": [16, 32, 64]}
SOURCE = r"""
extern "C" __global__ void grow(const float* x, float* out, int count) {
    float sum = 0;
    for (int i = threadIdx.x; i < count; i += THREADS) {
        sum += expf(x[i]);
    }
    out[threadIdx.x] = sum;
}
"""
module = cuda(SOURCE, dict(THREADS=THREADS), flags=["-DUNUSED"])


class ModelNew:
    pass
'''
THREADED = changed(CPP_KERNEL, "    for (long i", "    #pragma omp parallel for schedule(static)\n    for (long i")


def loaded(kernel, tmp_path):
    (path := tmp_path / f"{kernel.digest}.py").write_text(kernel.source, encoding="utf-8")
    return runpy.run_path(str(path))


def triton_ptx(kernel, tmp_path):
    function = loaded(kernel, tmp_path)["rows"]
    kinds = dict(zip(inspect.signature(function.fn).parameters, ["*fp32", "*fp32", "i32", "constexpr"], strict=True))
    source = ASTSource(function, kinds, {"BLOCK": 1024}, {(index,): [["tt.divisibility", 16]] for index in (0, 1)})
    return triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["ptx"]


@pytest.mark.parametrize(
    ("rule", "sign"),
    [
        (triton_rules.cheapen, "max.NaN"),
        (triton_rules.cheapen_tanh, "div.full"),
        (triton_rules.pipeline, "cp.async"),
        (triton_rules.hint_loads, "evict_first"),
        (triton_rules.hint_stores, "st.global.cs"),
    ],
)
def test_a_triton_rule_shows_in_the_compiled_code(rule, sign, tmp_path, monkeypatch, home):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(home / "triton"))
    before, after = (
        triton_ptx(kernel, tmp_path) for kernel in (Kernel(source=TRITON), rules.apply(rule, Kernel(source=TRITON)))
    )
    assert after.count(sign) > before.count(sign)
    assert (ptx.cell(after, 0, 7, 132).memory == 3) == (rule is triton_rules.pipeline)


def test_a_volatile_load_gets_no_hint(tmp_path, monkeypatch, home):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(home / "triton"))
    source = changed(TRITON, "max2(peak, 0)", "max2(peak, 0) + tl.load(out_ptr, volatile=True)")
    compiled = triton_ptx(rules.apply(triton_rules.hint_loads, Kernel(source=source)), tmp_path)
    assert ("ld.volatile" in compiled, "evict_first" in compiled) == (True, True)


def test_each_value_of_a_new_constant_compiles_anew(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    child = rules.apply(triton_rules.unroll, Kernel(source=TRITON))
    once, often = (triton_ptx(child.variant({"LOOP_UNROLL": count}), tmp_path).count("ld.global") for count in (1, 4))
    assert often > 3 * once


def test_the_cheaper_running_sum_is_the_same_sum(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    plain = changed(changed(TRITON, "libdevice.tanh(x)", "x"), "tl.sigmoid(total)", "total")
    plain = changed(plain, "triton_helpers.max2(peak, 0)", "9.0")
    plain = changed(plain, "count, BLOCK: ", "count: tl.constexpr, BLOCK: ")  # For Triton 3.6's interpreter.
    x = torch.randn(3, 1024)
    x[:2, :9] = -torch.inf
    out = loaded(rules.apply(triton_rules.cheapen, Kernel(source=plain)), tmp_path)["ModelNew"]()(x)
    torch.testing.assert_close(out[0], (x - 9).exp().sum(0))


def test_each_cuda_rule_changes_the_machine_code(tmp_path, monkeypatch):
    def build(source, defines=None, flags=()):
        return nvrtc.compile_for(with_defines(source, defines), (9, 0), flags)[0]

    monkeypatch.setattr(kernelgrove.runtime, "cuda", build)
    children = list(rules.children(Kernel(source=CUDA)))
    unrolled = next(child for child in children if "LOOP_UNROLL" in child.tune)
    kernels = [Kernel(source=CUDA), *children, unrolled.variant({"LOOP_UNROLL": 8})]
    assert len({loaded(kernel, tmp_path)["module"] for kernel in kernels}) == len(kernels) == 6


def test_the_cpp_rules_keep_the_result_and_reach_other_cells(tmp_path):
    x, cells = torch.randn(32, 64), set()
    for kernel in (Kernel(source=THREADED), *rules.children(Kernel(source=THREADED))):
        module = loaded(kernel, tmp_path)
        torch.testing.assert_close(module["ModelNew"]()(x), 2 * x + 1)
        cells.add(cpp_language.cell(*module["library"]._code))
    assert {cell.parallelism for cell in cells} == {1, 3}
    assert 3 in {cell.memory for cell in cells}
    assert rules.apply(native.schedule, Kernel(source=changed(THREADED, "(static)", "(static) nowait"))) is None


def test_sizes_become_tunable_and_lists_grow_where_the_best_is_last():
    exposed = rules.apply(sizes.expose, Kernel(source=TRITON))
    assert exposed.tune == {"BLOCK": [256, 512, 1024, 2048, 4096], "ROWS_WARPS": [1, 2, 4, 8, 16]}
    assert (rules.apply(sizes.widen, exposed), "# ünïcode before the edits" in exposed.source) == (None, True)
    widened = rules.apply(sizes.widen, exposed.variant({"ROWS_WARPS": 16}))
    assert (widened.tune["ROWS_WARPS"][-2:], widened.values["ROWS_WARPS"]) == ([16, 32], 32)


@given(st.sampled_from([TRITON, CUDA, THREADED]), st.randoms())
def test_rules_compose_in_any_order_and_each_applies_once(source, rng):
    kernel = Kernel(source=source)
    order = rng.sample(rules.RULES[kernel.language], 3)
    for rule in order:
        kernel = rules.apply(rule, kernel) or kernel
        ast.parse(kernel.source)
    assert [rules.apply(rule, kernel) for rule in order] == [None] * 3
    tuned = kernel.variant({name: rng.choice(choices) for name, choices in kernel.tune.items()})
    if grown := rules.likewise(Kernel(source=source), tuned):
        assert grown.values == tuned.values


@given(st.integers(1, 2), st.integers(1, 3), st.integers(0, 2), st.integers(1, 2), st.integers(1, 2), st.booleans())
def test_a_depthwise_convolution_written_out_is_the_same(axes, taps, padding, stride, dilation, biased):
    tensors = torch.randn(2, 3, *[7] * axes), torch.randn(3, 1, *[taps] * axes), torch.randn(3) if biased else None
    arguments = (*tensors, [stride] * axes, [padding], [dilation] * axes, False, [0] * axes, 3)
    operator = torch.ops.aten.convolution.default
    torch.testing.assert_close(rewrites.rewritten(operator, None, *arguments), operator(*arguments))


@pytest.mark.parametrize(("count", "dim"), list(itertools.product((1, 4), (0, -1))))
def test_a_top_k_written_out_is_the_same_with_ties_infinities_and_nan(count, dim):
    choices = torch.tensor([-torch.inf, -torch.inf, 0, 1, 2, torch.nan])
    scores = choices[torch.randint(6, (5, 6), generator=torch.Generator().manual_seed(0))]
    values, indices = rewrites.rewritten(torch.ops.aten.topk.default, None, scores, count, dim)
    torch.testing.assert_close(values, scores.topk(count, dim).values, equal_nan=True)
    torch.testing.assert_close(scores.gather(dim, indices), values, equal_nan=True)
    assert (indices.sort(dim).values.diff(dim=dim) > 0).all()
    assert rewrites.rewritten(torch.ops.aten.topk.default, None, scores, count, dim, False) is NotImplemented
