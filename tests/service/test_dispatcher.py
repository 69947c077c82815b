"""Leases and fairness, on a clock that the test turns."""

import collections
import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgrove import Hardware, Verdict
from kernelgrove.service import WorkerReport
from search_service.fleet.dispatcher import Dispatcher
from tests.judging import CPP_KERNEL, problem
from workers.fleet.protocol import LEASE_SECONDS, VERSION, Claim, Heartbeat
from workers.jobs import Answer, Baselines, MeasureBaselines, Screen

DONE = Answer(id=0, result=Verdict(status="correct"))


class World:
    def __init__(self):
        self.now, self.rings, self.held, self.reports = 1.0, [], {}, {}
        self.dispatcher = Dispatcher(self.rings.append, lambda: self.now)
        self._stack = contextlib.ExitStack()

    def join(self, name, hardware="card", device="cuda:0", languages=("cpp",), **fields):
        card = Hardware(name=hardware, device=device, languages=languages, facts={}, versions={})
        usual = {
            "slots": 1,
            "judges": 2,
            "state": "ready",
            "sandbox": (),
            "bytes_per_second": 1,
            "operations_per_second": 1,
        }
        self.reports[name], self.held[name] = WorkerReport(name=name, hardware=card, **usual | fields), []
        self.beat(name)

    def beat(self, name, **fields):
        leases = [assignment.lease for assignment in self.held[name]]
        usual = {"worker": name, "version": VERSION, "report": self.reports[name], "leases": leases, "problems": ()}
        return self.dispatcher.heartbeat(Heartbeat(**usual | fields))

    def tenant(self, number=0, priority=0):
        return self._stack.enter_context(self.dispatcher.tenancy(problem(f"return x + {number}"), "card", priority))

    def ask(self, tenant, source="a"):
        return self.dispatcher.enqueue(tenant, Screen(source=source))

    def claim(self, name):
        new = self.dispatcher.claim(Claim(worker=name))
        self.held[name] += new
        return new

    def finish(self, name, answer=DONE):
        return self.dispatcher.finish(self.held[name].pop(0).lease, answer)

    def wait(self, seconds, alive=()):
        for _ in range(seconds):
            self.now += 1
            for name in alive:
                self.beat(name)
            self.dispatcher.reap()


@pytest.fixture
def world():
    return World()


def test_only_the_answer_under_the_present_lease_counts(world):
    world.join("frozen")
    world.join("other")
    ticket = world.ask(world.tenant())
    (first,) = world.claim("frozen")
    world.wait(60, alive=["frozen", "other"])
    assert world.claim("other") == []
    world.wait(LEASE_SECONDS + 1, alive=["other"])
    assert [worker.state for worker in world.dispatcher.workers()] == ["lost", "ready"]
    assert len(world.claim("other")) == 1
    assert world.beat("frozen").drop == (first.lease,)
    assert (world.finish("frozen"), ticket.answer.done()) == (False, False)
    lease = world.held["other"][0].lease
    assert (world.finish("other"), world.dispatcher.finish(lease, DONE), ticket.answer.result(0)) == (True, False, DONE)


def test_a_coordinator_that_stood_still_blames_no_worker(world):
    world.join("one")
    world.ask(world.tenant())
    world.claim("one")
    world.now += 100
    world.dispatcher.reap()
    assert world.finish("one")


def test_a_job_that_kills_workers_ends_alone_and_takes_no_neighbour_with_it(world):
    tenant = world.tenant()
    tickets = {source: world.ask(tenant, source) for source in ("poison", "innocent")}
    for number in range(9):
        world.join(name := f"w{number}", slots=4)
        while (held := world.claim(name)) and all(assignment.job.source != "poison" for assignment in held):
            world.finish(name)
        world.wait(LEASE_SECONDS + 1)
    assert {source: ticket.answer.result(0).result.status for source, ticket in tickets.items()} == {
        "poison": "crashed",
        "innocent": "correct",
    }
    assert tickets["poison"].losses == 3


def test_our_own_failure_is_tried_once_more(world):
    world.join("one")
    ticket, failure = world.ask(world.tenant()), Answer(id=0, failure="no disk")
    for done in (False, True):
        world.claim("one")
        world.finish("one", failure)
        assert ticket.answer.done() == done


@given(st.lists(st.tuples(st.integers(-1, 2), st.integers(1, 3)), min_size=2, max_size=3), st.integers(1, 3))
def test_tenants_share_a_workers_time_by_their_priorities_whatever_their_jobs_take(asked, slots):
    world = World()
    world.join("one", slots=slots, judges=3)
    tenants = [world.tenant(number, priority) for number, (priority, _) in enumerate(asked)]
    ends, used = {}, collections.Counter()
    for _ in range(400):
        for number, tenant in enumerate(tenants):
            while len(tenant.queue) + len(tenant.running) < world.dispatcher.capacity("card", 99):
                world.ask(tenant, str(number))
        for assignment in world.claim("one"):
            ends[assignment.lease] = world.now + asked[int(assignment.job.source)][1]
        used.update(int(assignment.job.source) for assignment in world.held["one"])
        world.wait(1, alive=["one"])
        world.held["one"].sort(key=lambda assignment: ends[assignment.lease])
        while world.held["one"] and ends[world.held["one"][0].lease] <= world.now:
            world.finish("one")
    weights = [2**priority for priority, _ in asked]
    assert [used[number] / used.total() for number in range(len(asked))] == pytest.approx(
        [weight / sum(weights) for weight in weights], abs=0.03
    )


def test_more_problems_than_judges_take_turns_without_thrashing(world):
    world.join("one", judges=1)
    tenants, served, closed = [world.tenant(0), world.tenant(1)], collections.Counter(), 0
    for _ in range(600):
        for number, tenant in enumerate(tenants):
            while len(tenant.queue) < 2:
                world.ask(tenant, str(number))
        (assignment,) = world.claim("one")
        served[assignment.job.source] += 1
        closed += assignment.close is not None
        world.wait(1, alive=["one"])
        world.finish("one")
    assert (min(served.values()) > 270, 5 < closed < 15) == (True, True)


def test_jobs_spread_over_workers_and_baselines_compile_alone(world):
    tenant = world.tenant()
    for name in "ab":
        world.join(name, slots=8)
    for _ in range(4):
        world.ask(tenant)
    assert (len(world.claim("a")), world.rings) == (2, ["card"] * 3)
    while world.claim("b"):
        pass
    world.dispatcher.enqueue(tenant, MeasureBaselines(names=("autotune",)))
    world.ask(tenant)
    assert world.claim("a") == []
    world.finish("a"), world.finish("a")
    assert [assignment.job.kind for assignment in world.claim("a") + world.claim("a")] == ["baselines"]
    world.finish("a", Answer(id=0, result=Baselines(time_ms={}, seeds=(), warnings=())))
    assert len(world.claim("a")) == 1


def test_a_kernel_goes_to_a_worker_that_has_its_language(world):
    world.join("without", languages=())
    world.join("with")
    world.ask(world.tenant(), CPP_KERNEL)
    assert (len(world.claim("without")), len(world.claim("with"))) == (0, 1)


def test_a_lost_ring_is_repeated_and_a_worker_that_hears_none_is_shown(world):
    world.join("one")
    tenant = world.tenant()
    world.ask(tenant)
    world.wait(15, alive=["one"])
    assert len(world.rings) > 5
    assert "same --broker" in world.dispatcher.absence("card")
    assert world.dispatcher.stalled_seconds(tenant) == 15
    world.claim("one")
    assert world.dispatcher.absence("card") is None


def test_what_a_name_fits(world):
    world.join("a", "cpu-x", "cpu")
    world.wait(4, alive="a")
    assert list(world.dispatcher.classes("auto")) == ["cpu-x"]
    for name, hardware in zip("bcd", ("nvidia-h1", "nvidia-h1-capped", "nvidia-h10"), strict=True):
        world.join(name, hardware)
    found = [len(world.dispatcher.classes(wanted)) for wanted in ("auto", "nvidia", "nvidia-h1", "cpu", "nv")]
    assert found == [3, 3, 1, 1, 0]
    world.beat("a", version=VERSION + 1)
    assert "version differs" in world.dispatcher.absence("cpu")
    assert "choose one of: nvidia-h1, " in world.dispatcher.absence("amd")
