"""Tolerance and timing statistics, as plain functions."""

import math
import os
import random
import subprocess
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kernelgrove.problem import ToleranceRule
from workers.judge import float64, timing, tolerance
from workers.judge.timing import Sample

DTYPES = st.sampled_from([torch.float16, torch.bfloat16, torch.float32])


def expect(reference, truth):
    return tolerance.calibrate(
        "output", reference, tolerance.stored(truth, reference), ToleranceRule(), None, tolerance.OwnError()
    )


def drawn(seed, *shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@given(DTYPES, st.integers(0, 999), st.integers(-20, 20))
def test_a_reordered_sum_passes_and_one_wrong_element_fails_at_any_scale(dtype, seed, power):
    x = (drawn(seed, 128, 512) * 10.0 ** (power / 10 if dtype == torch.float16 else power)).to(dtype)
    expected = expect(x.sum(1), x.double().sum(1))
    honest = x.float().flip(1).view(128, 8, 64).sum(1).sum(1).to(dtype)
    assert tolerance.compare(honest, expected).reason == ""
    honest[seed % 128] += 0.2 * expected.yardstick.scale
    assert f"output[{seed % 128}] is" in tolerance.compare(honest, expected).reason


@given(st.sampled_from([math.inf, -math.inf, math.nan, 1.0]), st.sampled_from([math.inf, -math.inf, math.nan, 1.0]))
def test_values_that_are_not_finite_must_match(wanted, got):
    truth = torch.tensor([wanted, 2.0], dtype=torch.float64)
    reason = tolerance.compare(torch.tensor([got, 2.0]), expect(truth.float(), truth)).reason
    assert (reason == "") == (repr(wanted) == repr(got))


def test_a_small_bias_everywhere_fails_on_rms():
    truth = drawn(0, 4096)
    reference = truth.float()
    reference[0] += 0.01
    assert "too imprecise" in tolerance.compare((truth + 0.005).float(), expect(reference, truth)).reason


@pytest.mark.parametrize("seed", range(5))
def test_a_reference_passes_itself_though_a_sample_would_miss_all_that_is_not_zero(seed):
    torch.manual_seed(seed)
    truth = torch.zeros(1 << 23, dtype=torch.float64)
    truth[:70] = 1
    reference = (1.01 * truth).float()
    assert tolerance.compare(reference, expected := expect(reference, truth)).reason == ""
    assert expected.yardstick.relative_limit == pytest.approx(0.04, rel=1e-3)


def test_without_outliers_a_few_elements_may_fall_otherwise_but_not_most_and_none_may_overflow():
    truth = drawn(0, 4096).sign()
    expected, flipped = tolerance.without_outliers(expect(truth.float(), truth)), truth.float()
    flipped[:5] *= -1
    assert tolerance.compare(flipped, expected).reason == ""
    assert "100% of its elements" in tolerance.compare(flipped / 2, expected).reason
    flipped[7] = math.inf
    assert "output[7] is inf" in tolerance.compare(flipped, expected).reason


def test_casts_inside_forward_stay_in_float64():
    x, constant = torch.tensor([1 + 2**-40], dtype=torch.float64), torch.ones(1)
    with float64.everything_in_float64():
        y = x.float().half().to(torch.bfloat16).softmax(0, dtype=torch.float32) * x.float() + torch.zeros(1) * constant
    assert (y.item(), torch.get_default_dtype()) == (1 + 2**-40, torch.float32)


def test_the_gpus_fused_comparison_agrees_with_the_plain_one():
    script = """
import math, torch
from workers.judge import errors, fused
torch.manual_seed(0)
for special in (1.0, math.inf, math.nan):
    truth = torch.randn(40_000); truth[7] = special
    for value in (truth.half(), truth.half().nan_to_num(0, 0)):
        sums = fused.totals(value, truth, 2.0, 1e-4, 2e-4, 1e-3)
        plain = errors._partial_sums(value, truth, 2.0, errors.Yardstick(2.0, 1e-4, 2e-4, 1e-3))
        torch.testing.assert_close(sums, plain, rtol=1e-4, atol=0)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@given(st.floats(0.001, 100), st.floats(0.05, 5), st.lists(st.floats(0, 50), max_size=9))
def test_noise_never_rules_out_an_honest_claim(time_ms, overhead, noise):
    samples = [Sample(time_ms, time_ms + overhead + extra) for extra in (0, *noise)]
    assert timing.contradiction(time_ms, samples, overhead, share=0, queued=False) is None


def test_a_batch_bounds_a_kernel_too_short_for_one_call_to():
    assert timing.contradiction(0.001, [Sample(0.001, 0.4 + 0.05)], 0.4, share=0, queued=False) is None
    assert timing.contradiction(
        0.001, [Sample(0.001, 0.8 + 8 * 0.05, calls=8)], 0.8, share=0, queued=False
    ) == pytest.approx(0.05)


def test_a_runner_that_lies_on_a_gpu_is_given_the_whole_round():
    assert timing.contradiction(0.001, [Sample(0.001, 0.6)], 0.4, share=0, queued=True) == 0.6


def test_rounds_that_were_not_sealed_prove_nothing():
    assert timing.contradiction(
        0.01, [Sample(0.01, 5), Sample(0.01, 0.4, sealed=False)], 0.4, share=0, queued=False
    ) == pytest.approx(4.6)


def test_the_interval_holds_the_true_ratio_and_is_not_wide():
    rng, held = random.Random(0), 0
    for _ in range(200):
        first, second = ([Sample(scale * rng.lognormvariate(0, 0.05), 0) for _ in range(60)] for scale in (2, 1))
        low, high = timing.interval(
            timing.median_ms(first) / timing.median_ms(second), timing.log_ratios(first, second), []
        )
        held += low <= 2 <= high
        assert high / low < 1.15
    assert held >= 195
