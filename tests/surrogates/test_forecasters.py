"""The forecasters and the policy, on made-up times."""

import asyncio
import itertools
import json
import math
import os
import random
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgrove import Hardware, Kernel, Verdict
from kernelgrove.forecast import BINS, Forecast, Outcome, bin_of
from search_service.llm.endpoint import Endpoint
from search_service.triage.replay import order, replay
from surrogates import llm, policy, quality
from surrogates.features import Measured, Source
from surrogates.learned import Learned, Prior
from tests import services
from tests.judging import CPP_KERNEL, problem_text

TUNE = {
    "BLOCK": [2**power for power in range(5, 13)],
    "WARPS": [1, 2, 4, 8, 16],
    "HINT": ["", "a", "b"],
    "ROWS": [1, 2, 4],
}


def landscape(problem, seed):
    """A valley along BLOCK / WARPS, and large tiles fail."""
    rng, variants = random.Random(seed), []
    best = rng.choice([6, 7])
    for choice in itertools.product(*TUNE.values()):
        block, warps, hint, rows = choice
        slowness = (
            0.06 * (math.log2(block / warps) - best) ** 2 + 0.05 * abs(math.log2(warps) - 2) + 0.05 * (hint != "a")
        )
        time_ms = math.exp(slowness + 0.03 * (rows - 1) + rng.gauss(0, 0.003))
        variants.append((dict(zip(TUNE, choice, strict=True)), time_ms if block * rows <= 4096 else None))
    source = Source.of(Kernel(source=CPP_KERNEL), problem, "card").model_copy(update={"tune": TUNE})
    return Measured(source=source, variants=tuple(variants))


def sure_of(speed):
    return Forecast(forecaster="llm", parent_ms=1, chances=tuple(np.eye(BINS)[bin_of(speed)]))


def outcome(said, speed, decision="measure"):
    return Outcome(forecast=sure_of(said), decision=decision, time_ms=1 / speed)


def test_the_learned_forecaster_needs_far_fewer_measurements_than_chance_and_fewer_still_with_an_archive():
    history = [landscape(name, seed) for seed, name in enumerate("ab")]
    cold = next(replay(history[:1], ["random", "learned"], 6))
    warm = next(replay(history, ["learned"], 6))
    assert cold.good_share < 0.05
    assert warm.measurements["learned"][0] < cold.measurements["learned"][0] < cold.measurements["random"][0] / 2


def test_its_forecasts_are_distributions_and_learn_where_variants_fail():
    measured = landscape("a", 0)
    learned = Learned(measured.source, Prior([]))
    told, unseen = measured.variants[::5], measured.variants[2::5]
    for values, time_ms in told:
        learned.tell(values, time_ms)
    chances = learned.chances([values for values, _ in unseen])
    assert (chances.min() >= 0, chances.sum(1)) == (True, pytest.approx(1))
    failed = np.array([time_ms is None for _, time_ms in unseen])
    assert chances[failed, 0].mean() > 3 * chances[~failed, 0].mean()


def test_with_an_inverted_forecaster_a_search_ends_about_where_it_would_without_one():
    def best(name, seed):
        return min(filter(None, itertools.islice(order(landscape("a", 0), name, Prior([]), random.Random(seed)), 70)))

    assert statistics.fmean(best("inverted", seed) / best("off", seed) for seed in range(3)) < 1.05


def test_a_forecaster_stops_filtering_when_it_is_no_better_than_chance_and_can_recover():
    reputation, speeds = policy.Reputation(), itertools.cycle([0.3, 0.6, 1, 1.5, 3])
    for count, said, trusted in ((12, lambda speed: 1 / speed, False), (40, lambda speed: speed, True)):
        for speed in itertools.islice(speeds, count):
            reputation.add(outcome(said(speed), speed), skipped=0)
        assert reputation.trusted == trusted


def test_audits_stand_for_the_skipped():
    record = [outcome(1.5, 1.5)] * 9 + [outcome(0.6, 1.5, "audit")]
    scores = quality.assess(record, skipped=26, filtering=True)
    assert (scores.brier, scores.calibration_error, scores.good_among_skipped) == (0.75, 0.75, 1)


def test_an_optimist_is_corrected():
    said = Forecast(forecaster="llm", parent_ms=1, chances=(0.04,) * 7 + (0.72 / 7,) * 7)
    record = [Outcome(forecast=said, decision="measure", time_ms=2)] * 20
    correction = quality.fit_correction(record, np.ones(20))
    assert policy.promise(correction(np.array(said.chances)), 1) < said.above(1) / 2


def test_the_policy_measures_the_top_quarter_audits_some_others_and_defers_when_unsure():
    rng, others = random.Random(0), [0.9, 0.5, 0.2, 0.1]
    lots = [policy.decide(sure_of(0.6), 0.5, others, True, rng) for _ in range(1000)]
    assert (set(lots), lots.count("audit")) == ({"skip", "audit"}, pytest.approx(100, abs=30))
    flat = Forecast(forecaster="llm", parent_ms=1, chances=(1 / BINS,) * BINS)
    cases = [(sure_of(2), 0.9, True), (flat, 0.1, True), (None, 0, True), (sure_of(0.6), 0.1, False)]
    assert [policy.decide(said, worth, others, trusted, rng) for said, worth, trusted in cases] == ["measure"] + [
        "defer"
    ] * 3
    assert policy.promise(np.array(sure_of(0.6).chances), 1, new_cell=1) > policy.promise(
        np.array(sure_of(1.1).chances), 1.3
    )
    assert [policy.llm_pays(2000, None, seconds, 4) for seconds in (0.1, 60)] == [False, True]


def test_a_reply_is_read_through_prose_and_as_far_as_it_goes():
    good = {"child": 2, "reason": "} {", "percent": [10, *[0] * 12, 30], "new_kind": 50}
    short = {"child": 1, "percent": [50, 50]}
    reply = f'Well:\n```json\n{{"forecasts": [{json.dumps(short)}, {json.dumps(good)}, {{"child": 3, "percent": [1, 2'
    first, second, third = llm.read(reply, 3, parent_ms=5)
    assert (first, third, second.chances[0], second.above(4), second.new_cell) == (None, None, 0.25, 0.75, 0.5)


@given(
    st.lists(st.floats() | st.text(max_size=2) | st.none(), min_size=BINS - 1, max_size=BINS),
    st.floats() | st.integers(0, 2),
)
def test_no_reply_gives_a_forecast_that_is_no_distribution(percent, child):
    (forecast,) = llm.read(json.dumps({"child": child, "percent": percent}), 1, parent_ms=1)
    assert forecast is None or sum(forecast.chances) == pytest.approx(1)


@pytest.mark.opt_in("llama")
def test_a_real_llama_cpp_server_is_held_to_the_schema(tmp_path):
    """LLAMA_MODEL names any chat model in GGUF. A small one forecasts badly, but its reply must be well formed."""
    port = services.free_port()
    command = [
        services.program("llama-server"),
        "--model",
        os.environ["LLAMA_MODEL"],
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    hardware = Hardware(name="cpu", device="cpu", languages=("cpp",), facts={"cores": "2"}, versions={})
    parent = llm.Known(Kernel(source=CPP_KERNEL), Verdict(status="correct", time_ms=0.1))
    case = llm.Case(problem_text(), hardware, parent, [parent.kernel.variant({"UNROLL": n}) for n in (2, 4)], [])
    with services.Server([*command, "--seed", "1", "--n-predict", "900"], tmp_path / "llama.log") as server:
        services.until(lambda: "listening" in server.log.read_text(), "llama.cpp")
        model = Endpoint("any", f"http://127.0.0.1:{port}/v1", 300, None)
        reply = asyncio.run(model.ask("one", llm.prompt(case), schema=llm.schema(2)))
    assert [len(child["percent"]) for child in json.loads(reply.text)["forecasts"]] == [BINS, BINS]
    assert (any(llm.read(reply.text, 2, 0.1)), reply.estimated) == (True, False)
