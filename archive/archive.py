"""One search's kernels, verdicts and elites on one hardware class."""

import time
from typing import Any

from sqlalchemy import ColumnElement, Connection, Engine, Select, and_, delete, func, insert, select, update

from archive.records import Entry, Placement, Stage, Trial
from archive.tables import elites, kernels, searches, verdicts
from kernelgrove import Hardware, Kernel, Verdict


class Archive:
    def __init__(self, engine: Engine, search_id: str, hardware: str) -> None:
        self.engine, self.search_id, self.hardware = engine, search_id, hardware
        self.reader = engine.execution_options(reading=True)
        latest = and_(verdicts.c.kernel_id == kernels.c.id, verdicts.c.hardware == hardware, verdicts.c.latest)
        self._joined = kernels.outerjoin(verdicts, latest)
        self._ours = kernels.c.search_id == search_id
        self._key = {"search_id": search_id, "hardware": hardware}

    def add(self, kernel: Kernel, emitter: str, parent_id: int | None = None) -> tuple[Entry, bool]:
        """The kernel's entry, and whether it is new. A duplicate gets the entry of the first."""
        with self.engine.begin() as db:
            kernel_id, new = self.insert(db, kernel, emitter, parent_id)
        return self.entry(kernel_id), new

    def insert(self, db: Connection, kernel: Kernel, emitter: str, parent_id: int | None) -> tuple[int, bool]:
        if known := db.scalar(select(kernels.c.id).where(self._ours, kernels.c.digest == kernel.digest)):
            return known, False
        row = insert(kernels).values(
            search_id=self.search_id,
            digest=kernel.digest,
            family=kernel.family,
            source=kernel.source,
            language=kernel.language,
            tuning=kernel.values,
            emitter=emitter,
            parent_id=parent_id,
            created=time.time(),
        )
        return db.execute(row.returning(kernels.c.id)).scalar_one(), True

    def record(self, kernel_id: int, verdict: Verdict, stage: Stage) -> Placement:
        """Store a verdict and update the elites, in one transaction. It supersedes the kernel's earlier ones."""
        correct = verdict.status == "correct" and verdict.time_ms is not None
        cell = verdict.cell.key if correct and verdict.cell else None
        # Our own failure says nothing of the kernel.
        supersedes = verdict.status != "error" or stage == "screen"
        with self.engine.begin() as db:
            if supersedes:
                db.execute(update(verdicts).filter_by(kernel_id=kernel_id, hardware=self.hardware).values(latest=False))
            row = {
                "kernel_id": kernel_id,
                "hardware": self.hardware,
                "stage": stage,
                "latest": supersedes,
                "cell": cell,
            }
            found = {"status": verdict.status, "time_ms": verdict.time_ms, "verdict": verdict.model_dump(mode="json")}
            db.execute(insert(verdicts).values(**row, **found, created=time.time()))
            if held := db.scalar(select(elites.c.cell).filter_by(**self._key, kernel_id=kernel_id)):
                self._refill(db, held)
            return self._place(db, kernel_id, cell, verdict.time_ms or 0) if cell else "failed"

    def _place(self, db: Connection, kernel_id: int, cell: str, time_ms: float) -> Placement:
        elite = db.execute(select(elites.c.time_ms, elites.c.kernel_id).filter_by(**self._key, cell=cell)).first()
        if elite is None:
            db.execute(insert(elites).values(**self._key, cell=cell, kernel_id=kernel_id, time_ms=time_ms))
            return "new cell"
        # The older kernel wins a tie, so that the order of verdicts does not matter.
        if (time_ms, kernel_id) >= tuple(elite):
            return "not better"
        db.execute(update(elites).filter_by(**self._key, cell=cell).values(kernel_id=kernel_id, time_ms=time_ms))
        return "improved"

    def _refill(self, db: Connection, cell: str) -> None:
        """The elite has a new verdict, so the runner-up may take its cell."""
        db.execute(delete(elites).filter_by(**self._key, cell=cell))
        ranked = self._select(kernels.c.id, verdicts.c.time_ms).where(verdicts.c.cell == cell)
        if best := db.execute(ranked.order_by(verdicts.c.time_ms, kernels.c.id).limit(1)).first():
            self._place(db, best.id, cell, best.time_ms)

    def entry(self, kernel_id: int) -> Entry:
        return self._entries(kernels.c.id == kernel_id)[0]

    def elites(self) -> list[Entry]:
        """Fastest first."""
        found = self._entries(kernels.c.id.in_(select(elites.c.kernel_id).filter_by(**self._key)))
        return sorted(found, key=lambda entry: (entry.time_ms, entry.id))

    def elite_ms(self) -> dict[str, float]:
        return dict(self._rows(select(elites.c.cell, elites.c.time_ms).filter_by(**self._key)))

    def unjudged(self) -> list[Entry]:
        """With those on which the judge itself failed."""
        return self._entries(verdicts.c.id.is_(None) | (verdicts.c.status == "error"))

    def lineage(self, kernel_id: int) -> list[Entry]:
        """The kernel, then its ancestors."""
        line = [self.entry(kernel_id)]
        while (parent_id := line[-1].parent_id) is not None:
            line.append(self.entry(parent_id))
        return line

    def family_bests(self, limit: int) -> list[Entry]:
        """The fastest variant of each of the fastest sources."""
        rank = func.row_number().over(partition_by=kernels.c.family, order_by=(verdicts.c.time_ms, kernels.c.id))
        ranked = (
            self._select(kernels.c.id, verdicts.c.time_ms, rank.label("rank"))
            .where(verdicts.c.cell.is_not(None))
            .subquery()
        )
        fastest = select(ranked.c.id).where(ranked.c.rank == 1).order_by(ranked.c.time_ms).limit(limit)
        return sorted(self._entries(kernels.c.id.in_(fastest)), key=lambda entry: entry.time_ms)

    def trials(self, family: str) -> list[Trial]:
        query = self._select(kernels.c.id, kernels.c.tuning, verdicts.c.status, verdicts.c.time_ms)
        rows = self._rows(query.where(kernels.c.family == family).order_by(kernels.c.id))
        return [Trial(id=row.id, values=row.tuning, judged=row.status is not None, time_ms=row.time_ms) for row in rows]

    def statuses(self) -> dict[str, int]:
        """How many kernels have each status."""
        query = self._select(verdicts.c.status, func.count()).where(verdicts.c.id.is_not(None))
        return dict(self._rows(query.group_by(verdicts.c.status)))

    def count(self, emitter: str) -> int:
        return int(self._rows(select(func.count()).where(self._ours, kernels.c.emitter == emitter))[0][0])

    def baselines(self, hardware: Hardware) -> dict[str, float]:
        """Their times as last stored, if that was with the same software."""
        row = self._rows(select(searches.c.environment, searches.c.baselines).filter_by(id=self.search_id))[0]
        return dict(row.baselines) if row.environment and row.environment["versions"] == hardware.versions else {}

    def store_baselines(self, hardware: Hardware, time_ms: dict[str, float]) -> None:
        with self.engine.begin() as db:
            db.execute(
                update(searches)
                .filter_by(id=self.search_id)
                .values(environment=hardware.model_dump(), baselines=time_ms)
            )

    def _select(self, *columns: Any) -> Select[Any]:
        return select(*columns).select_from(self._joined).where(self._ours)

    def _rows(self, query: Select[Any]) -> list[Any]:
        with self.reader.connect() as db:
            return list(db.execute(query))

    def _entries(self, condition: ColumnElement[bool]) -> list[Entry]:
        columns = (kernels.c.id, kernels.c.source, kernels.c.emitter, kernels.c.parent_id, verdicts.c.verdict)
        return [
            Entry(
                id=row.id,
                kernel=Kernel(source=row.source),
                emitter=row.emitter,
                parent_id=row.parent_id,
                verdict=row.verdict,
            )
            for row in self._rows(self._select(*columns).where(condition).order_by(kernels.c.id))
        ]
