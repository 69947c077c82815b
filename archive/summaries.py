"""Searches as their callers see them. No query here grows with the number of kernels."""

import collections
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Select, func, select

from archive import dispatches
from archive.archive import tallies
from archive.database import Database
from archive.dialogue import USE
from archive.errors import Unknown
from archive.lanes import IN_ORDER
from archive.tables import elites, kernels, lanes, prompts, searches, verdicts
from kernelgrove import SearchSummary
from kernelgrove.search import ACTIVE, Best, Lane, ModelUse, State, SurrogateUse
from kernelgrove.service import Page

_SEARCHES = select(
    *searches.c["id", "number", "name", "priority", "submitter", "state", "reason", "lease_ends", "created"],
).add_columns(searches.c.spec["budget"].label("budget"))
_OF_LANE = elites.c.lane_id == lanes.c.id
_LANES = (
    IN_ORDER.add_columns(
        select(func.count()).where(_OF_LANE).scalar_subquery().label("cells"),
        select(func.min(elites.c.time_ms)).where(_OF_LANE).scalar_subquery().label("leader_ms"),
        *kernels.c["source", "emitter", "language"],
        verdicts.c.verdict,
    )
    .outerjoin(kernels, kernels.c.id == lanes.c.best_id)
    .outerjoin(verdicts, verdicts.c.id == kernels.c.verdict_id)
)


def one(database: Database, search_id: str) -> SearchSummary:
    if not (found := database.read(lambda db: _summaries(db, _SEARCHES.where(searches.c.id == search_id)))):
        raise Unknown(f"there is no search {search_id}")
    return found[0][1]


def page(database: Database, state: State | None, cursor: int | None, limit: int) -> Page[SearchSummary]:
    """Newest first."""
    query = _SEARCHES.order_by(searches.c.number.desc()).limit(limit)
    if state:
        # An active search shows the state of its lanes, which is known only once they are read.
        query = query.where(searches.c.state.in_((state, *ACTIVE) if state in (*ACTIVE, "paused") else (state,)))
    found = database.read(lambda db: _summaries(db, query.where(searches.c.number < cursor) if cursor else query))
    items = tuple(summary for _, summary in found if state in (None, summary.state))
    return Page[SearchSummary](items=items, next=str(found[-1][0]) if len(found) == limit else None)


def states(database: Database) -> dict[str, int]:
    return dict(database.rows(select(searches.c.state, func.count()).group_by(searches.c.state)))


def _summaries(db: Connection, query: Select[Any]) -> list[tuple[int, SearchSummary]]:
    rows = db.execute(query).all()
    ids = [row.id for row in rows]
    found = collections.defaultdict(list)
    for lane in db.execute(_LANES.where(lanes.c.search_id.in_(ids))):
        found[lane.search_id].append(lane)
    by_search = USE.add_columns(prompts.c.search_id).where(prompts.c.search_id.in_(ids)).group_by(prompts.c.search_id)
    uses = {use.search_id: ModelUse.model_validate(use._mapping) for use in db.execute(by_search)}
    return [(row.number, _summary(db, row, found[row.id], uses.get(row.id, ModelUse()))) for row in rows]


def _summary(db: Connection, row: Any, lane_rows: Sequence[Any], use: ModelUse) -> SearchSummary:
    state, reason = row.state, row.reason
    if state == "running" and row.submitter is None and row.lease_ends < time.time():
        state, reason = "paused", "its process has ended; the same command goes on from here"
    found = [_lane(lane, state, reason) for lane in lane_rows]
    if state in ("queued", "running"):
        waiting = [lane.reason for lane in found if lane.state == "waiting"]
        if waiting and not any(lane.state in ("queued", "running") for lane in found):
            state = "waiting"
        reason = "; ".join(dict.fromkeys(waiting))
    first = next((lane for lane in found if lane.best), found[0])
    evaluations = sum(lane.evaluations for lane in found)
    return SearchSummary(
        id=row.id,
        state=state,
        reason=reason,
        problem=row.name,
        hardware=first.hardware,
        evaluations=evaluations,
        cells_filled=sum(lane.cells_filled for lane in found),
        seconds=max(sum(other.seconds for other in found if other.hardware == lane.hardware) for lane in found),
        statuses=sum((collections.Counter(lane.statuses) for lane in found), collections.Counter()),
        surrogate=_together([lane.surrogate for lane in found]),
        model=use,
        best=first.best,
        warnings=tuple(dict.fromkeys(warning for lane in found for warning in lane.warnings)),
        lanes=tuple(found),
        dispatch=tuple(dispatches.holding(db, lane_rows)),
        budget=row.budget,
        priority=row.priority,
        submitter=row.submitter,
        created=row.created,
    )


def _lane(row: Any, search_state: State, search_reason: str) -> Lane:
    halted = row.state in ACTIVE and search_state not in ACTIVE
    statuses, best = tallies(row), None
    if row.verdict and row.verdict["status"] == "correct":
        best = Best(**row.verdict, kernel_id=row.best_id, source=row.source, emitter=row.emitter, language=row.language)
    evaluations, decided = sum(statuses.values()) - statuses.get("error", 0), row.surrogate or {"skipped": 0}
    return Lane(
        surrogate=SurrogateUse(**{**decided, "measured": evaluations, "considered": evaluations + decided["skipped"]}),
        hardware=row.hardware,
        shape=row.shape,
        sizes=row.sizes,
        weight=row.weight,
        state=search_state if halted else row.state,
        reason=search_reason if halted else row.reason,
        evaluations=evaluations,
        cells_filled=row.cells,
        seconds=row.seconds,
        device_seconds=row.device_seconds,
        statuses=statuses,
        baseline_ms=row.baselines or {},
        leader_ms=row.leader_ms,
        best=best,
        warnings=row.warnings,
    )


def _together(uses: Sequence[SurrogateUse]) -> SurrogateUse:
    """Counts are added up. A forecaster's scores are those of the lane in which it has the longest record."""
    counts = {
        name: sum(getattr(use, name) for use in uses) for name in SurrogateUse.model_fields if name != "forecasters"
    }
    records = sorted((pair for use in uses for pair in use.forecasters.items()), key=lambda pair: pair[1].outcomes)
    return SurrogateUse(**counts, forecasters=dict(records))
