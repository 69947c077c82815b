"""Every part of a fleet fails in turn, under searches with real kernels."""

import contextlib
import signal
import time

import psutil
import pytest

from tests import services
from tests.judging import CPP_KERNEL, gone
from tests.service.searching import MANY, SLOW, marked, request, running, screenings
from tests.services import Worker, until

EVALS = 40


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


def kill(worker):
    descendants = psutil.Process(worker.process.pid).children(recursive=True)
    worker.stop(signal.SIGKILL)
    assert gone(descendants)


def test_every_search_finishes_and_every_evaluation_counts_once(stack, tmp_path):
    postgres = stack.enter_context(services.Postgres(stack.enter_context(services.postgres_folder())))
    redis = stack.enter_context(services.Redis(tmp_path))
    coordinator = stack.enter_context(
        services.Coordinator(tmp_path, broker=redis.url, database=postgres.new_database())
    )
    killed, frozen = (stack.enter_context(Worker(coordinator)) for _ in range(2))
    client = coordinator.client
    slowed = MANY + "\nimport time\ntime.sleep(0.3)\n"
    searches = [client.submit(request(EVALS, f"{SLOW}\n# {number % 2}", (slowed,))).id for number in range(3)]

    def progress():
        return sum(client.search(search).evaluations for search in searches)

    def goes_on(after):
        before = until(progress, f"evaluations after {after}")
        assert before < 3 * EVALS - 3, "the searches ended before the faults did"
        until(lambda: progress() >= before + 3, f"the searches to go on after {after}")

    def busy(worker):
        return until(lambda: any(w.id == worker.id and w.running and w.done > 3 for w in client.workers()), "a job")

    busy(killed)
    kill(killed)
    busy(frozen)
    frozen.process.send_signal(signal.SIGSTOP)
    stack.enter_context(Worker(coordinator))
    until(lambda: [worker.state for worker in client.workers()].count("lost") == 2, "both workers to be lost")
    frozen.process.send_signal(signal.SIGCONT)
    goes_on("a killed and a frozen worker")

    redis.stop(signal.SIGKILL)
    time.sleep(2)
    redis.start()
    goes_on("Redis was wiped")

    postgres.stop(signal.SIGQUIT)
    time.sleep(2)
    with pytest.raises(services.ServiceError, match="database cannot be reached"):
        progress()
    postgres.start()
    goes_on("PostgreSQL crashed")

    searches.append(client.submit(request(2, kernels=(CPP_KERNEL,))).id)
    coordinator.stop(signal.SIGKILL)
    coordinator.start()

    for search, evals in zip(searches, (EVALS, EVALS, EVALS, 2), strict=True):
        summary, counts = client.wait(search), screenings(client, search)
        assert (summary.state, summary.statuses, summary.best.confirmed) == ("finished", {"correct": evals}, True)
        assert (len(counts), set(counts.values())) == (evals, {1})
        assert {kernel.id for kernel in client.kernels(search) if not kernel.skipped} == counts.keys()
    log = coordinator.log.read_text()
    assert ("a lease has expired" in log, redis.password in log, postgres.password in log) == (True, False, False)


def test_a_dead_workers_job_runs_again_within_15_seconds_but_not_for_ever(stack, fleet):
    client = fleet.client
    workers = [stack.enter_context(Worker(fleet)) for _ in range(4)]
    search = client.submit(request(3, kernels=(marked("poison", 999), CPP_KERNEL))).id
    # The sandbox keeps a real kernel from its worker, so the test does the killing for it.
    for last in (False, False, True):
        victim = until(lambda: next((worker for worker in workers if running(worker, "poison")), None), "the kernel")
        until(lambda: client.search(search).evaluations == 2, "the other kernels")
        died = time.monotonic()
        kill(victim)
        workers.remove(victim)
        if not last:
            alive = {worker.id for worker in workers}
            until(
                lambda alive=alive: any(w.running for w in client.workers() if w.id in alive),
                "another worker to run it",
            )
            assert time.monotonic() - died < 15
    summary = client.wait(search)
    assert (summary.state, summary.statuses) == ("finished", {"correct": 2, "crashed": 1})
    assert "3 workers were lost while they ran it" in summary.warnings[0]
