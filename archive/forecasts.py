"""One lane's forecasts and skipped kernels, and what earlier searches measured."""

import itertools
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, delete, func, insert, select, update

from archive.archive import Archive
from archive.database import Database
from archive.records import Held, PastFamily, Trial
from archive.tables import forecasts, kernels, lanes, prompts, searches
from kernelgrove import Kernel
from kernelgrove.forecast import Decision, Forecast, Outcome


class Forecasts:
    def __init__(self, archive: Archive) -> None:
        self._database, self._lane_id = archive.database, archive.lane_id

    def decide(self, decisions: Mapping[int, tuple[Forecast | None, Decision]], prompt_id: int | None = None) -> None:
        """By kernel. Unless it is skipped or pending, a kernel waits for its verdict from then on."""
        rows = [
            {"kernel_id": number, "lane_id": self._lane_id, "prompt_id": prompt_id, "decision": decision}
            | {"forecast": forecast and forecast.model_dump()}
            for number, (forecast, decision) in decisions.items()
        ]
        released = [number for number, (_, decision) in decisions.items() if decision not in ("skip", "pending")]

        def work(db: Connection) -> None:
            db.execute(delete(forecasts).where(forecasts.c.kernel_id.in_(decisions)))
            db.execute(insert(forecasts), rows)
            db.execute(update(kernels).where(kernels.c.id.in_(released)).values(skipped=False))

        self._database.write(work)

    def held(self) -> list[Held]:
        """The kernels that are skipped, or wait for a decision."""
        columns = (
            *kernels.c["id", "family", "tuning", "emitter", "parent_id"],
            *forecasts.c["decision", "forecast", "prompt_id"],
        )
        query = select(*columns).outerjoin_from(kernels, forecasts).where(kernels.c.lane_id == self._lane_id)
        rows = self._database.rows(query.where(kernels.c.status.is_(None), kernels.c.skipped).order_by(kernels.c.id))
        return [Held.model_validate(row._mapping) for row in rows]

    def decided(self) -> list[tuple[int, Decision, Forecast | None, Outcome | None]]:
        """Each kernel that was let through, with its outcome once it has a forecast and a verdict."""
        query = select(*forecasts.c["kernel_id", "decision", "forecast"], *kernels.c["status", "time_ms"])
        query = query.join_from(forecasts, kernels).where(forecasts.c.lane_id == self._lane_id, ~kernels.c.skipped)
        found = []
        for row in self._database.rows(query.order_by(kernels.c.verdict_id)):
            forecast = Forecast.model_validate(row.forecast) if row.forecast else None
            judged = row.status not in (None, "error")
            outcome = (
                Outcome(forecast=forecast, decision=row.decision, time_ms=row.time_ms) if forecast and judged else None
            )
            found.append((row.kernel_id, row.decision, forecast, outcome))
        return found

    def tokens(self) -> int:
        spent = select(func.sum(prompts.c.input_tokens + prompts.c.output_tokens)).filter_by(
            lane_id=self._lane_id, kind="forecast"
        )
        return int(self._database.rows(spent)[0][0] or 0)

    def device_seconds(self) -> float:
        return float(self._database.rows(select(lanes.c.device_seconds).filter_by(id=self._lane_id))[0][0])


def past_families(database: Database, limit: int, without_lane: int | None = None) -> Sequence[PastFamily]:
    """The sources among the newest `limit` judged kernels of all searches, each with its variants in order."""
    query = select(*kernels.c["id", "lane_id", "family", "tuning", "time_ms"], lanes.c.hardware, searches.c.name)
    query = (
        query.join_from(kernels, lanes)
        .join(searches)
        .where(kernels.c.status != "error", kernels.c.lane_id != without_lane)
    )
    rows = sorted(
        database.rows(query.order_by(kernels.c.id.desc()).limit(limit)),
        key=lambda row: (row.lane_id, row.family, row.id),
    )
    groups = [list(group) for _, group in itertools.groupby(rows, lambda row: (row.lane_id, row.family))]
    firsts = {group[0].id: group for group in groups if len(group) > 1}
    sources = database.rows(select(*kernels.c["id", "source"]).where(kernels.c.id.in_(firsts)).order_by(kernels.c.id))
    return [
        PastFamily(
            problem=firsts[number][0].name,
            hardware=firsts[number][0].hardware,
            kernel=Kernel(source=source),
            trials=tuple(Trial(row.tuning, True, row.time_ms) for row in firsts[number]),
        )
        for number, source in sources
        if firsts[number][0].tuning
    ]
