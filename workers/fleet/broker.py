"""Celery on Redis. A message only wakes a worker of one class, so one that is lost or doubled does no harm."""

import contextlib
import signal
import ssl
from urllib.parse import urlsplit

from celery import Celery, signals
from celery.exceptions import WorkerShutdown

from kernelgrove import InputError
from workers.fleet.agent import Agent

WAKE = "kernelgrove.wake"


def queue_of(hardware: str) -> str:
    return f"kernelgrove.{hardware}"


def celery_app(url: str) -> Celery:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError(
            "the broker must be redis://:PASSWORD@HOST:PORT/0 or rediss://..., with the password URL-encoded"
        )
    app = Celery("kernelgrove", broker=url, set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        task_publish_retry=False,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        # Leases, not the broker, bring a lost job back.
        broker_transport_options={
            "ack_emulation": False,
            "socket_timeout": 5,
            "socket_connect_timeout": 2,
            "socket_keepalive": True,
        },
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
    )
    if parts.scheme == "rediss" and "ssl_" not in parts.query:
        app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}  # Celery's own default checks nothing.
    return app


def require_broker(app: Celery) -> None:
    try:
        with app.connection_for_write() as connection:
            connection.connect()
    except Exception as error:
        place = urlsplit(app.conf.broker_url)
        said = str(error).replace(place.password or "\0", "[password]")
        raise InputError(f"cannot use the broker at {place.hostname}:{place.port or 6379}: {said}") from None


def wake(app: Celery, hardware: str) -> None:
    app.send_task(WAKE, queue=queue_of(hardware), ignore_result=True)


def work(app: Celery, agent: Agent) -> None:
    """Until SIGTERM or SIGINT; a second one gives the jobs back and does not wait for them.

    The task only claims jobs. The agent runs them beside the others that it holds, so compilations overlap.
    """

    def claim() -> None:
        agent.wake()

    app.task(name=WAKE, shared=False)(claim)
    signals.setup_logging.connect(lambda **_: None, weak=False)
    signals.worker_shutting_down.connect(lambda **_: agent.begin_draining(), weak=False)

    def stop_if_asked(**_: object) -> None:
        if agent.draining:
            raise WorkerShutdown(0)

    signals.worker_ready.connect(stop_if_asked, weak=False)
    alone = {"without_gossip": True, "without_mingle": True, "without_heartbeat": True}
    try:
        app.Worker(
            hostname=f"{agent.id}@kernelgrove",
            queues=[queue_of(agent.hardware)],
            pool_cls="solo",
            concurrency=1,
            quiet=True,
            **alone,
        ).start()
    finally:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            agent.drain()
        agent.stop()
