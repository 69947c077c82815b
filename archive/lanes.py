"""A search's lanes: one for each hardware class, with its own budget, state and result."""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, delete, insert, select, update

from archive.database import Database
from archive.records import ADDED, StoredLane
from archive.tables import kernels, lanes
from kernelgrove import Budget, Hardware
from kernelgrove.kernel import Language
from kernelgrove.search import State
from kernelgrove.text import storable

IN_ORDER = select(lanes).order_by(lanes.c.position, lanes.c.id)


def of(db: Connection, search_id: str) -> list[StoredLane]:
    return [StoredLane.model_validate(row._mapping) for row in db.execute(IN_ORDER.filter_by(search_id=search_id))]


def measured(database: Database) -> list[tuple[StoredLane, Hardware]]:
    """Those of all searches that have got as far as their baselines."""
    rows = database.rows(select(lanes).order_by(lanes.c.id))
    return [(StoredLane.model_validate(row._mapping), Hardware(**row.environment)) for row in rows if row.environment]


def shares(budget: Budget, count: int) -> list[Budget]:
    """What the model may spend is divided, so that no lane can take all of it. The shares add up to the whole."""

    def part(total: int, number: int) -> int:
        return total // count + (number < total % count)

    return [
        budget.model_copy(
            update={
                "tokens": max(part(budget.tokens, number), 1),
                "replies": budget.replies and part(budget.replies, number),
                "cost": budget.cost and (budget.cost / count or budget.cost),
            }
        )
        for number in range(count)
    ]


def create(
    db: Connection,
    search_id: str,
    wanted: Mapping[str, Sequence[Language] | None],
    budget: Budget,
    position: int | None = None,
) -> None:
    for number, ((hardware, languages), share) in enumerate(
        zip(wanted.items(), shares(budget, len(wanted)), strict=True)
    ):
        row = {"search_id": search_id, "position": number if position is None else position, "hardware": hardware}
        db.execute(insert(lanes).values(**row, languages=languages, budget=share.model_dump(), state="queued"))


def reopen(db: Connection, search_id: str, budget: Budget) -> None:
    found = of(db, search_id)
    for lane, share in zip(found, shares(budget, len(found)), strict=True):
        db.execute(update(lanes).filter_by(id=lane.id).values(budget=share.model_dump(), state="queued", reason=""))


def resolve(database: Database, lane: StoredLane, classes: Mapping[str, Sequence[Language]]) -> None:
    """Put a lane for each of these classes in the place of the one that asked for them."""

    def work(db: Connection) -> None:
        asked = delete(lanes).where(lanes.c.id == lane.id, lanes.c.languages.is_(None)).returning(lanes.c.position)
        if (position := db.scalar(asked)) is not None:
            taken = {other.hardware for other in of(db, lane.search_id)}
            new = {name: languages for name, languages in classes.items() if name not in taken}
            create(db, lane.search_id, new, lane.budget, position)

    database.write(work)


def note(database: Database, lane_id: int, **values: object) -> None:
    values = {name: storable(value) if isinstance(value, str) else value for name, value in values.items()}
    database.change(update(lanes).filter_by(id=lane_id).values(values))


def end(database: Database, lane_id: int, state: State, reason: str, best_id: int | None, seconds: float) -> None:
    """A kernel that was added while the lane was ending keeps it open. A run that confirms nothing leaves the best."""

    def work(db: Connection) -> None:
        db.execute(select(lanes.c.id).filter_by(id=lane_id).with_for_update())
        added = db.scalar(select(kernels.c.id).filter_by(lane_id=lane_id, status=None, emitter=ADDED).limit(1))
        values = {"state": "queued" if added and state == "finished" else state, "reason": storable(reason)}
        db.execute(
            update(lanes).filter_by(id=lane_id).values(**values, best_id=best_id or lanes.c.best_id, seconds=seconds)
        )

    database.write(work)


def note_absences(database: Database, search_id: str, absences: Mapping[str, str | None]) -> None:
    for hardware, absence in absences.items():
        if absence:
            queued = update(lanes).filter_by(search_id=search_id, hardware=hardware, state="queued")
            database.change(queued.values(state="waiting", reason=storable(absence)))
