"""What Prometheus scrapes."""

import collections
import contextlib
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from archive import Database, summaries
from archive.database import Outage
from archive.records import Entry, Placement
from kernelgrove import Verdict
from search_service.fleet.bell import Bell
from search_service.fleet.dispatcher import Dispatcher

log = logging.getLogger("kernelgrove.search")


class Metrics(Collector):
    def __init__(self, database: Database, dispatcher: Dispatcher, bell: Bell) -> None:
        self._database, self._dispatcher, self._bell = database, dispatcher, bell
        self.registry = registry = CollectorRegistry()
        self.verdicts = Counter("kernelgrove_verdicts", "Kernels screened.", ["hardware", "status"], registry=registry)
        self.device_seconds = Counter(
            "kernelgrove_device_seconds", "For which screenings held a device.", ["hardware"], registry=registry
        )
        self.requests = Histogram(
            "kernelgrove_request_seconds", "Until the answer began.", ["method", "route", "status"], registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        workers, states = self._dispatcher.workers(), None
        with contextlib.suppress(Outage):
            states = summaries.states(self._database)
        running: collections.Counter[str] = collections.Counter()
        for worker in workers:
            running[worker.hardware.name] += worker.running
        yield _gauge(
            "workers",
            "Known workers.",
            ["hardware", "state"],
            collections.Counter((w.hardware.name, w.state) for w in workers),
        )
        yield _gauge("jobs_running", "Jobs under a lease.", ["hardware"], {(name,): n for name, n in running.items()})
        yield _gauge(
            "jobs_queued",
            "Jobs that wait.",
            ["hardware"],
            {(name,): n for name, n in self._dispatcher.queued().items()},
        )
        yield _gauge("searches", "Stored searches.", ["state"], {(name,): n for name, n in (states or {}).items()})
        yield _gauge("database_up", "Whether the database answers.", [], {(): states is not None})
        yield _gauge("broker_up", "Whether the last message reached the broker.", [], {(): not self._bell.trouble})
        yield CounterMetricFamily("kernelgrove_leases_expired", "Jobs whose worker vanished.", self._dispatcher.expired)


def _gauge(name: str, meaning: str, labels: list[str], values: Mapping[Any, int]) -> Metric:
    family = GaugeMetricFamily(f"kernelgrove_{name}", meaning, labels=labels)
    for key, value in values.items():
        family.add_metric(key, value)
    return family


class Recorder:
    """The observer of a served search: it logs and counts."""

    def __init__(self, metrics: Metrics, search_id: str) -> None:
        self._metrics, self._about = metrics, {"search": search_id}

    def note(self, text: str) -> None:
        log.info(text, extra=self._about)

    def warn(self, text: str) -> None:
        log.warning(text, extra=self._about)

    def activity(self, text: str) -> None:
        """Too frequent for a log."""

    def judged(self, entry: Entry, verdict: Verdict, placement: Placement, evaluations: int) -> None:
        self._metrics.verdicts.labels(verdict.hardware, verdict.status).inc()
        self._metrics.device_seconds.labels(verdict.hardware).inc(verdict.device_seconds)
        if placement in ("new cell", "improved"):
            found = {"kernel": entry.id, "hardware": verdict.hardware, "time_ms": verdict.time_ms}
            log.info("a new elite", extra=self._about | found)
