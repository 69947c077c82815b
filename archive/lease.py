"""Keeps a search to one owner at a time."""

import os
import secrets
import socket
import time

import psutil
from sqlalchemy import Connection, select, update

from archive import lanes, tables
from archive.database import Database
from archive.tables import searches
from kernelgrove.search import ACTIVE, SearchSpec, State
from kernelgrove.text import storable

LEASE_SECONDS = 10


class Lease:
    def __init__(self, database: Database, search_id: str) -> None:
        self._database, self.search_id = database, search_id
        self._owner = f"{socket.gethostname()} {os.getpid()} {secrets.token_hex(4)}"
        self._row = update(searches).filter_by(id=search_id)
        self._current = select(*searches.c["owner", "lease_ends", "state"]).filter_by(id=search_id)

    def take(self, spec: SearchSpec | None = None) -> str | None:
        """Returns who holds the search, if another does. Only a `spec` starts one that has stopped."""

        def work(db: Connection) -> str | None:
            owner, ends, state = db.execute(self._current.with_for_update(key_share=True)).one()
            if owner not in (None, self._owner) and ends > time.time() and not _has_died(owner):
                host, pid, _ = owner.split()
                return f"process {pid} on {host}"
            db.execute(self._row.values(owner=self._owner, lease_ends=time.time() + LEASE_SECONDS))
            if spec:
                db.execute(self._row.values(spec=spec.model_dump()))
                lanes.reopen(db, self.search_id, spec.budget)
            if spec or state in ACTIVE:
                db.execute(self._row.values(state="running", reason=""))
            return None

        return self._database.write(work)

    def renew(self) -> bool:
        """False once the search has another owner, or has been paused or cancelled."""
        held = self._row.filter_by(owner=self._owner, state="running")
        return self._database.change(held.values(lease_ends=time.time() + LEASE_SECONDS)) == 1

    def release(self, state: State, reason: str) -> None:
        """What a caller asked for meanwhile stands: a pause, a cancellation, or a lane opened again."""

        def work(db: Connection) -> None:
            owner, _, now = db.execute(self._current.with_for_update(key_share=True)).one()
            if owner != self._owner:
                return
            db.execute(self._row.values(owner=None))
            reopened = db.scalar(select(tables.lanes.c.id).filter_by(search_id=self.search_id, state="queued").limit(1))
            if now == "running" and reopened and state == "finished":
                db.execute(self._row.values(state="queued"))
            elif now == "running":
                db.execute(self._row.values(state=state, reason=storable(reason)))

        self._database.write(work)


def _has_died(owner: str) -> bool:
    host, pid, _ = owner.split()
    try:
        return host == socket.gethostname() and psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
