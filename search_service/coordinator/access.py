"""Who a token is. The answer comes from memory, so that workers keep their leases while the database is away."""

import os
import threading
from pathlib import Path

from archive import Database, tokens
from kernelgrove import InputError
from kernelgrove.service import Role, Token
from search_service.settings import TOKEN_FILE, Settings, home_token, revealed

FIRST_ADMIN, FIRST_WORKER = "admin", "worker"


class Access:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        chosen: dict[str, tuple[Role, str | None]] = {
            FIRST_ADMIN: ("admin", revealed(settings.token) or _made_in(settings.home)),
            FIRST_WORKER: ("worker", revealed(settings.worker_token)),
        }
        self._presets: dict[str, str] = {}
        for name, (role, secret) in chosen.items():
            if secret is None:
                continue
            if not (secret.isascii() and secret.isprintable()) or tokens.fingerprint(secret) in self._presets:
                raise InputError("KERNELGROVE_TOKEN and KERNELGROVE_WORKER_TOKEN must be printable ASCII, and differ")
            tokens.preset(database, name, role, secret)
            self._presets[tokens.fingerprint(secret)] = name
        self._refreshing = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        with self._refreshing:
            stored = tokens.by_hash(self._database)
            named = {token.name: token for token in stored.values()}
            known = stored | {fingerprint: named[name] for fingerprint, name in self._presets.items() if name in named}
            self._valid = {fingerprint: token for fingerprint, token in known.items() if token.revoked is None}

    def identify(self, secret: str) -> Token | None:
        return self._valid.get(tokens.fingerprint(secret))


def _made_in(home: Path) -> str:
    if not (secret := home_token(home)):
        secret = tokens.new_secret()
        with open(home / TOKEN_FILE, "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            os.fchmod(file.fileno(), 0o600)
            file.write(f"{secret}\n")
    return secret
