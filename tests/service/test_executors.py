"""One contract for both executors: the local one, and the fleet's, through HTTP, Redis and a Celery worker."""

import asyncio
import contextlib
import threading

import pytest
import uvicorn

from archive import open_database
from kernelgrove import InputError, Problem
from search_service.api.app import create_app
from search_service.coordinator.coordinator import Coordinator
from search_service.fleet.executor import Fleet
from search_service.settings import Settings
from tests import services
from tests.judging import CPP_KERNEL, kernel, problem, problem_text
from tests.service.searching import marked
from workers.jobs import Confirm, MeasureBaselines, Screen
from workers.local import LocalExecutor


@contextlib.contextmanager
def celery_site(folder, broker):
    """The coordinator runs in this process, so that its executor can be called."""
    place = services.Coordinator(folder, broker=broker.url)
    settings = Settings(home=place.home, broker=broker.url, token=services.TOKEN, worker_token=services.WORKER_TOKEN)
    coordinator = Coordinator(open_database(settings.open_home()), settings)
    server = uvicorn.Server(
        uvicorn.Config(create_app(coordinator), port=int(place.url.rpartition(":")[2]), log_level="error")
    )
    threading.Thread(target=server.run, daemon=True).start()
    coordinator.start()
    try:
        with services.Worker(place) as worker:
            yield Fleet(coordinator.dispatcher), worker.hardware
    finally:
        server.should_exit = True
        coordinator.stop()


@pytest.fixture(scope="module", params=["local", "celery"])
def opened(request, folder, home):
    """Gives an executor for a problem, and a way to wait for its calls."""
    with contextlib.ExitStack() as stack:
        run = stack.enter_context(asyncio.Runner()).run
        if request.param == "celery":
            fleet, hardware = stack.enter_context(celery_site(folder, request.getfixturevalue("broker")))

        def open_executor(problem):
            if request.param == "celery":
                return stack.enter_context(fleet.executor(problem, hardware, 0)), run
            executor = LocalExecutor(problem, home, "cpu")
            stack.callback(lambda: run(executor.__aexit__()))
            return executor, run

        yield open_executor


@pytest.fixture(scope="module")
def affine(opened):
    return opened(problem())


def test_it_vets_and_measures_baselines(affine):
    executor, run = affine
    vetted = run(executor.vet())
    assert ("input x: float32 [32, 64]" in vetted.tensors, "cpp" in vetted.hardware.languages) == (True, True)
    assert executor.capacity >= vetted.runners >= 1
    assert run(executor.baselines(MeasureBaselines(names=("eager",)))).time_ms["eager"] > 0


def test_kernels_given_at_once_each_get_their_own_verdict(affine):
    executor, run = affine
    expected = {
        CPP_KERNEL: "correct",
        kernel("return x"): "wrong",
        kernel("import os\nos.abort()"): "crashed",
        kernel("return x.mul_(2).add_(1)"): "invalid",
        "def (": "compile_error",
    }

    async def judge_all():
        return await asyncio.gather(*(executor.judge(Screen(source=source)) for source in expected))

    verdicts = run(judge_all())
    assert [verdict.status for verdict in verdicts] == list(expected.values())
    assert {verdict.hardware for verdict in verdicts} == {run(executor.vet()).hardware.name}


def test_it_confirms_beside_a_baseline(affine):
    executor, run = affine
    verdict = run(executor.judge(Confirm(source=CPP_KERNEL)))
    assert (verdict.confirmed, list(verdict.speedup), verdict.profile.launches[0].name) == (True, ["eager"], "affine")


def test_a_job_that_outlasts_a_lease_is_still_answered(affine):
    executor, run = affine
    assert run(executor.judge(Screen(source=marked("slow", 99), timeout=10))).status == "timeout"


def test_it_goes_on_after_a_job_is_abandoned(affine):
    executor, run = affine
    with pytest.raises(TimeoutError):
        run(asyncio.wait_for(executor.judge(Screen(source=marked("slow", 2))), 0.5))
    assert run(executor.judge(Screen(source=kernel()))).status == "correct"


def test_included_files_arrive_byte_for_byte(opened):
    source = problem_text(top="assert open('data/all', 'rb').read() == bytes(range(256))")
    executor, run = opened(Problem(name="test", source=source, includes={"data/all": bytes(range(256))}))
    assert run(executor.vet()).tensors


def test_a_bad_problem_is_the_users_fault(opened):
    executor, run = opened(problem("return 0 * x"))
    with pytest.raises(InputError, match=r"test: .*is zero for every input"):
        run(executor.vet())
