"""Whole searches in this process, with a real judge and real compilers."""

import asyncio
import time

import pytest

from archive import Archive, lanes, open_database
from archive.dialogue import Dialogue
from kernelgrove import InputError, Verdict
from kernelgrove.search import SearchSpec
from search_service.cli.progress import LiveProgress
from search_service.emitters import mutation
from search_service.llm import open_models
from search_service.search.here import search_here
from search_service.settings import Settings
from tests.judging import CPP_KERNEL, changed, judge_of, kernel, problem
from tests.scripted import completion, failure, in_block, late, scripted_server

# Slow enough in eager mode that one C loop wins whatever the noise.
SLOW = problem("y = x\nfor _ in range(200):\n    y = y * 1\nreturn 2 * y + 1")
PLAIN = ("feedback", "repair", "diversity", "tuning")
UNTUNED = changed(CPP_KERNEL, 'TUNE = {"UNROLL": [1, 2, 4]}\n', "")


@pytest.fixture(scope="module")
def judge(home):
    with judge_of(SLOW, home) as judge:
        yield judge


@pytest.fixture
def search(judge, tmp_path):
    database = open_database(tmp_path)

    def run(server=None, settings=None, **spec):
        chosen = {"model": "scripted", "base_url": server.url} if server else {}
        model = open_models(Settings(**chosen, **settings or {}))
        spec = SearchSpec(
            **{"baselines": ("eager",), "parallel_prompts": 1, "timeout": 30, "mechanisms": PLAIN, **spec}
        )
        summary = judge.run(search_here(database, SLOW, spec, judge.executor, model, LiveProgress(1), asyncio.Event()))
        run.archive = Archive(database, database.read(lambda db: lanes.of(db, summary.id))[0])
        return summary

    return run


def test_failures_go_back_to_the_model_and_its_repair_is_tuned_and_confirmed(search):
    def edit(old, new):
        return f"Mend it.\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE"

    script = (
        failure(429, "slow down"),
        in_block(changed(CPP_KERNEL, "+ 1;", "+ one;"), "One loop."),
        edit("no such line", "1"),
        edit("+ one;", "+ 1;"),
        in_block(f"# the same again\n{CPP_KERNEL}"),
    )
    with scripted_server(*script) as server:
        summary = search(server, budget={"replies": 4})
    _, first, compile_repair, edit_repair, second = server.prompts
    for expected in (SLOW.source.strip(), "input x: float32 [32, 64]", "OpenMP threads", "torch 2.", "times the floor"):
        assert expected in first
    assert "compile_error" in compile_repair
    assert "was not declared" in compile_repair
    assert "edit 1 does not apply: the parent has no line 'no such line'" in edit_repair
    assert '"One loop."\n  Correct: ' in second

    assert (summary.state, summary.statuses) == ("finished", {"correct": 4, "compile_error": 1})
    assert (summary.model.replies, summary.model.usable, summary.model.correct, summary.model.tokens) == (4, 2, 1, 600)
    assert (summary.best.language, summary.best.confirmed) == ("cpp", True)
    assert summary.best.custom_share > 0
    assert "already measured" in Dialogue(search.archive).recent(1)[0].fault
    emitters = [entry.emitter for entry in search.archive.lineage(search.archive.elites()[0].id)]
    assert emitters[-3:] == ["repair", "model", "reference"]


def test_the_search_outlives_kernels_that_crash_or_hang(search):
    crash, hang = (kernel(f"import ctypes\nctypes.{call}") for call in ("string_at(0)", "PyDLL(None).sleep(999)"))
    summary = search(starting_kernels=(crash, hang, kernel()), timeout=5)
    assert summary.statuses == {"crashed": 1, "timeout": 1, "correct": 2}
    assert summary.best.emitter == "user"
    assert len(summary.warnings) == 2


def test_an_elite_that_fails_confirmation_gives_way(search):
    # A screening makes at most 46 calls.
    tires = kernel("self.calls += 1\nreturn 2 * x + (self.calls <= 46)", init="self.calls = 0")
    summary = search(starting_kernels=(tires,))
    assert summary.best.emitter == "reference"
    assert "failed confirmation" in summary.warnings[0]


@pytest.mark.parametrize(
    ("answer", "warning"),
    [(completion("", usage=None), "8 replies in a row held no new kernel"), (failure(500, "down"), "HTTP 500: down")],
)
def test_a_model_that_yields_nothing_is_dropped_and_reported(search, monkeypatch, answer, warning):
    monkeypatch.setattr(mutation, "FIRST_PAUSE_SECONDS", 0.01)
    with scripted_server(answer) as server:
        summary = search(server)
    assert (summary.state, summary.evaluations, summary.cells_filled) == ("finished", 1, 1)
    assert warning in summary.warnings[0]


def test_a_failing_judge_ends_the_search_without_blame_or_loss(search, judge, monkeypatch):
    numbers, working = iter(range(99)), judge.executor.judge

    async def failing(job):
        return Verdict(status="error", reason="no memory") if "+ 0 *" in job.source else await working(job)

    with scripted_server(lambda _: in_block(kernel(f"return 2 * x + 1 + 0 * {next(numbers)}"))) as server:
        with monkeypatch.context() as patch:
            patch.setattr(judge.executor, "judge", failing)
            failed = search(server, budget={"replies": 3})
        resumed = search(server, budget={"replies": 3})
    assert (failed.state, failed.reason) == ("failed", "the judge failed 3 times in a row: no memory")
    assert failed.warnings == ("no memory",)
    assert (resumed.state, resumed.model.correct, len(server.prompts)) == ("finished", 3, 3)


def test_a_rate_limit_that_outlasts_the_retries_of_every_open_prompt_is_survived(search):
    with scripted_server(*[failure(429, "slow down")] * 30, in_block(UNTUNED)) as server:
        summary = search(server, parallel_prompts=6, budget={"replies": 6})
    assert (summary.model.replies, summary.model.correct, summary.warnings) == (6, 1, ())


def test_a_wrong_key_ends_the_search(search):
    with scripted_server(failure(401, "no")) as server, pytest.raises(InputError, match="refused the key"):
        search(server)
    assert len(server.prompts) == 1


def test_each_budget_stops_the_search_and_a_larger_one_resumes_it(search):
    numbers = iter(range(99))
    settings = {"prices": {"scripted": {"input": 1e4, "output": 0}}}
    with scripted_server(lambda _: in_block(kernel(f"return 2 * x + 1 + 0 * {next(numbers)}"))) as server:
        runs = [search(server, settings, budget=budget) for budget in ({"evals": 2}, {"tokens": 450}, {"cost": 5})]
    assert [(run.evaluations, run.model.replies) for run in runs] == [(2, 1), (4, 3), (6, 5)]
    assert [word in run.reason for word, run in zip(("evaluations", "tokens", "cost"), runs, strict=True)] == [True] * 3
    assert len({run.id for run in runs}) == 1


def test_the_time_budget_does_not_wait_for_a_slow_model(search):
    with scripted_server(late(120, completion("late"))) as server:
        began = time.monotonic()
        summary = search(server, budget={"minutes": 0.02})
    assert time.monotonic() - began < 100
    assert ("minutes" in summary.reason, summary.model.replies, summary.best.confirmed) == (True, 0, True)


def test_the_relay_waits_and_goes_on(search, tmp_path):
    options = {
        "settings": {"model": f"relay:{tmp_path}/relay"},
        "wait": False,
        "parallel_prompts": 2,
        "budget": {"replies": 3},
    }
    for _ in range(2):
        summary = search(**options)
        first, second = sorted((tmp_path / "relay").iterdir())
        assert (summary.state, summary.model.unanswered) == ("waiting", 2)

    def answer(prompt, text):
        prompt.with_name(prompt.name.replace(".prompt.", ".reply.")).write_text(text)

    answer(first, in_block(UNTUNED))
    answer(second, "No idea.")
    assert search(**options).state == "waiting"
    third = tmp_path / "relay" / f"{summary.id}-0003.prompt.md"
    assert "That reply could not be used" in third.read_text()
    answer(third, in_block(kernel("return x")))
    summary = search(**options)
    assert (summary.state, summary.statuses, summary.best.source) == ("finished", {"correct": 2, "wrong": 1}, UNTUNED)
