"""Lines of JSON over a Unix socket, with file descriptors beside them. Never pickle: a peer may be hostile."""

import select
import socket
import time
from collections.abc import Sequence

from pydantic import BaseModel

MAX_LINE_BYTES = 8 << 20
MAX_DESCRIPTORS = 4
SPIN_SECONDS = 0.004


class Wire:
    def __init__(self, connection: socket.socket, accept_descriptors: bool = False) -> None:
        self.socket = connection
        self.descriptors: list[int] = []
        self._room = MAX_DESCRIPTORS if accept_descriptors else 0
        self._buffer = bytearray()
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)

    def send(self, message: BaseModel, descriptors: Sequence[int] = ()) -> None:
        data = message.model_dump_json().encode() + b"\n"
        sent = socket.send_fds(self.socket, [data], descriptors) if descriptors else 0
        if sent < len(data):
            self.socket.sendall(data[sent:])

    def receive(self, timeout: float | None = None) -> bytes | None:
        """The next line, or None if the peer is silent for `timeout` seconds. Raises EOFError once it has gone."""
        while (end := self._buffer.find(b"\n")) < 0:
            if len(self._buffer) > MAX_LINE_BYTES:
                raise EOFError("a message was over the size limit")
            if not self._poll.poll(None if timeout is None else 1e3 * timeout):
                return None
            try:
                data, descriptors, _, _ = socket.recv_fds(self.socket, 1 << 16, self._room)
            except ConnectionError:
                raise EOFError from None
            if not data:
                raise EOFError
            self._buffer += data
            self.descriptors += descriptors
            # A peer that drips bytes must not keep the caller from its deadline.
            timeout = None if timeout is None else 0
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return line

    def spin(self) -> None:
        """Stay awake until something arrives, or for a moment. Waking a core can take longer than a kernel runs."""
        deadline = time.perf_counter() + SPIN_SECONDS
        while not (self._buffer or self._poll.poll(0)) and time.perf_counter() < deadline:
            pass

    def line(self) -> bytes:
        return self.receive() or b""

    def take_descriptors(self) -> list[int]:
        taken, self.descriptors = self.descriptors, []
        return taken

    def close(self) -> None:
        self.socket.close()
