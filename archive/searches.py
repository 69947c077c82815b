"""Finds or creates a search, and keeps it to one owner at a time."""

import os
import secrets
import socket
import time

import psutil
from sqlalchemy import Connection, Engine, insert, select, update

from archive.tables import included_files, problems, searches
from kernelgrove import Problem
from kernelgrove.search import SearchSpec, State

LEASE_SECONDS = 10


def find_or_create(engine: Engine, problem: Problem, hardware: str, spec: SearchSpec, fresh: bool) -> str:
    """The same problem text, hardware class and seed give the newest such search, unless `fresh`."""
    digest = problem.digest
    key = {"problem_digest": digest, "hardware": hardware, "seed": str(spec.seed)}
    with engine.begin() as db:
        found: str | None = db.scalar(select(searches.c.id).filter_by(**key).order_by(searches.c.created.desc()))
        if found and not fresh:
            return found
        if not db.scalar(select(problems.c.digest).filter_by(digest=digest)):
            _store_problem(db, problem, digest)
        search_id = secrets.token_hex(6)
        row = {"id": search_id, "name": problem.name, "spec": spec.model_dump(), "created": time.time()}
        db.execute(insert(searches).values(state="queued", **row, **key))
        return search_id


def _store_problem(db: Connection, problem: Problem, digest: str) -> None:
    tolerance = problem.tolerance.model_dump() if problem.tolerance else None
    db.execute(insert(problems).values(digest=digest, source=problem.source, tolerance=tolerance))
    for name, content in problem.includes.items():
        db.execute(insert(included_files).values(problem_digest=digest, name=name, content=content))


class Lease:
    def __init__(self, engine: Engine, search_id: str) -> None:
        self._engine = engine
        self._row = update(searches).filter_by(id=search_id)
        self._current = select(searches.c.owner, searches.c.lease_ends, searches.c.seconds).filter_by(id=search_id)
        self._owner = f"{socket.gethostname()} {os.getpid()} {secrets.token_hex(4)}"
        self._began = self._earlier = 0.0

    @property
    def seconds(self) -> float:
        """How long the search has run, under all its owners."""
        return self._earlier + time.monotonic() - self._began

    def take(self, spec: SearchSpec) -> str | None:
        """Returns who holds the search, if another does."""
        with self._engine.begin() as db:
            owner, ends, self._earlier = db.execute(self._current.with_for_update()).one()
            if owner and ends > time.time() and not _has_died(owner):
                host, pid, _ = owner.split()
                return f"process {pid} on {host}"
            self._began = time.monotonic()
            taken = {"owner": self._owner, "lease_ends": time.time() + LEASE_SECONDS}
            db.execute(self._row.values(state="running", reason="", spec=spec.model_dump(), **taken))
        return None

    def renew(self) -> bool:
        return self._write(lease_ends=time.time() + LEASE_SECONDS)

    def release(self, state: State, reason: str) -> None:
        self._write(owner=None, state=state, reason=reason)

    def _write(self, **values: object) -> bool:
        with self._engine.begin() as db:
            return (
                db.execute(self._row.filter_by(owner=self._owner).values(seconds=self.seconds, **values)).rowcount == 1
            )


def _has_died(owner: str) -> bool:
    host, pid, _ = owner.split()
    try:
        return host == socket.gethostname() and psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
