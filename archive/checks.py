"""Single kernels that callers want judged."""

import secrets
import time
from typing import Any

from sqlalchemy import Connection, func, insert, select, update

from archive import problems
from archive.database import Database, take_turns
from archive.errors import Full, Unknown
from archive.records import CheckSpec, StoredCheck
from archive.searches import Submission
from archive.tables import checks
from kernelgrove import Problem, Verdict
from kernelgrove.search import ACTIVE, State
from kernelgrove.service import Check
from kernelgrove.text import storable

_OPEN = checks.c.state.in_(ACTIVE)


def submit(database: Database, problem: Problem, spec: CheckSpec, how: Submission, limit: int) -> str:
    row = {"id": secrets.token_hex(6), "name": problem.name, "hardware": how.hardware[0], "spec": spec.model_dump()}

    def work(db: Connection) -> None:
        take_turns(db)
        if db.scalar(select(checks.c.id).filter_by(id=row["id"])):
            return
        if (db.scalar(select(func.count()).where(_OPEN)) or 0) >= limit:
            raise Full(f"the limit is {limit} checks queued or under way (limits.checks); wait, or cancel one")
        added = insert(checks).values(problem_digest=problems.store(db, problem), state="queued", created=time.time())
        db.execute(added.values(**row, priority=how.priority, submitter=how.submitter))

    database.write(work)
    return str(row["id"])


def one(database: Database, check_id: str) -> Check:
    columns = checks.c["id", "state", "reason", "verdict", "submitter", "created"]
    if not (rows := database.rows(select(*columns).filter_by(id=check_id))):
        raise Unknown(f"there is no check {check_id}")
    return Check.model_validate(rows[0]._mapping)


def pending(database: Database) -> dict[str, str]:
    """The hardware that each open check asks for, oldest first."""
    return dict(database.rows(select(*checks.c["id", "hardware"]).where(_OPEN).order_by(checks.c.created)))


def load(database: Database, check_id: str) -> StoredCheck:
    def work(db: Connection) -> StoredCheck:
        row: Any = db.execute(select(checks).filter_by(id=check_id)).one()
        return StoredCheck(
            problem=problems.load(db, row.problem_digest, row.name), spec=row.spec, priority=row.priority
        )

    return database.read(work)


def advance(database: Database, check_id: str, state: State, reason: str = "", verdict: Verdict | None = None) -> None:
    """Only an open check changes."""
    values = {"state": state, "reason": storable(reason), "verdict": verdict and verdict.model_dump(mode="json")}
    changed = (checks.c.state != state) | (checks.c.reason != values["reason"])
    database.change(update(checks).where(checks.c.id == check_id, _OPEN, changed).values(values))
