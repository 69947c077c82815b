"""A model reached through files: for coding agents, chat windows, and hosts with no network."""

import asyncio
import time
from pathlib import Path

from archive.records import Reply
from kernelgrove import InputError
from kernelgrove.text import read_text
from search_service.llm.model import make_reply
from search_service.settings import Price

SETTLE_SECONDS = 0.5
"""A reply is read once it has stopped changing, so that one half written is not taken for the whole."""


class Relay:
    name = "relay"
    can_wait = True

    def __init__(self, folder: Path, price: Price | None) -> None:
        self.folder, self.price = folder, price
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot use {folder} as the relay folder: {error.strerror}") from None

    async def ask(self, name: str, prompt: str, wait: bool, schema: object = None) -> Reply | None:
        question, answer = self.folder / f"{name}.prompt.md", self.folder / f"{name}.reply.md"
        if not question.exists():
            partial = self.folder / f".{name}.partial"
            partial.write_text(prompt, encoding="utf-8")
            partial.replace(question)
        seen = None
        while True:
            status = answer.stat() if answer.exists() else None
            now = (status.st_size, status.st_mtime) if status and status.st_size else None
            if now and (now == seen or time.time() - now[1] > SETTLE_SECONDS):
                break
            if not now and not wait:
                return None
            seen = now
            await asyncio.sleep(SETTLE_SECONDS)
        try:
            text = read_text(answer, "reply")
        except InputError as error:
            text = f"({error})"  # It holds no kernel, and is sent back as any such reply is.
        return make_reply(self.name, prompt, text, self.price)
