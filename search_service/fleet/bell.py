"""Wakes workers, from a thread of its own, so that a broker that is down holds nothing up."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence

from workers.fleet.agent import Agent

log = logging.getLogger("kernelgrove.fleet")
MAX_WAITING = 1000


class Bell:
    def __init__(self, wake: Callable[[str], None]) -> None:
        self._wake = wake
        self._waiting: queue.Queue[str] = queue.Queue(MAX_WAITING)
        self.trouble: str | None = None
        """Why the last ring failed, if it did."""
        threading.Thread(target=self._keep_ringing, daemon=True).start()

    def ring(self, hardware: str) -> None:
        with contextlib.suppress(queue.Full):  # The dispatcher rings again for what is not claimed.
            self._waiting.put_nowait(hardware)

    def _keep_ringing(self) -> None:
        while True:
            hardware = self._waiting.get()
            try:
                self._wake(hardware)
                if self.trouble:
                    log.info("the broker is back")
                self.trouble = None
            except Exception as error:
                if not self.trouble:
                    log.warning("the broker cannot be reached; still trying", extra={"cause": str(error)})
                self.trouble = str(error) or type(error).__name__
                time.sleep(0.2)
                while not self._waiting.empty():
                    self._waiting.get()


def through_broker(url: str) -> Bell:
    from workers.fleet import broker  # Celery is slow to import.

    app = broker.celery_app(url)
    broker.require_broker(app)
    return Bell(lambda hardware: broker.wake(app, hardware))


def in_process(agents: Sequence[Agent]) -> Bell:
    def wake(hardware: str) -> None:
        for agent in agents:
            if agent.hardware == hardware:
                agent.wake()

    return Bell(wake)
