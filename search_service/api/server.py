"""The coordinator's process."""

import contextlib
import signal
import socket
from collections.abc import Callable
from types import FrameType

import uvicorn

from archive import open_database
from kernelgrove import InputError
from search_service.api.app import create_app
from search_service.coordinator.coordinator import Coordinator
from search_service.settings import Settings, revealed


def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    """Until SIGTERM or SIGINT."""
    with _bound(settings.host, settings.port) as listener:
        coordinator = Coordinator(open_database(settings.open_home(), revealed(settings.database)), settings)
        config = uvicorn.Config(
            create_app(coordinator),
            log_config=None,
            access_log=False,
            lifespan="off",
            timeout_graceful_shutdown=3,
            timeout_keep_alive=30,
        )

        class Server(uvicorn.Server):
            def handle_exit(self, sig: int, frame: FrameType | None) -> None:
                coordinator.stopping.set()  # Streams end by themselves, so that none has to be cut.
                self.should_exit = True

        server = Server(config)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        coordinator.start()
        try:
            listener.listen(config.backlog)
            host, port = listener.getsockname()[:2]
            announce(f"http://{f'[{host}]' if ':' in host else host}:{port}")
            server.run([listener])
        finally:
            coordinator.stop()


def _bound(host: str, port: int) -> socket.socket:
    with contextlib.ExitStack() as stack:
        try:
            family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            listener = stack.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        except (OSError, UnicodeError) as error:
            said = getattr(error, "strerror", None) or error
            raise InputError(f"cannot listen on {host}:{port}: {said}; use another --host or --port") from None
        stack.pop_all()
        return listener
