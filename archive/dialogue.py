"""One lane's prompts and replies. Each step is stored before the next begins, so a crash costs no tokens."""

import time
from typing import Any

from sqlalchemy import Connection, Integer, Select, cast, func, insert, select, update

from archive.archive import Archive
from archive.records import Prompt, Question, Reply
from archive.tables import kernels, prompts
from kernelgrove import Kernel
from kernelgrove.search import ModelUse
from kernelgrove.text import storable

_FOR_A_KERNEL = prompts.c.kind != "forecast"
USE = select(
    func.count().filter(_FOR_A_KERNEL).label("prompts"),
    func.count(prompts.c.reply).filter(_FOR_A_KERNEL).label("replies"),
    func.count(prompts.c.kernel_id).label("usable"),
    func.count().filter(kernels.c.status == "correct").label("correct"),
    func.count().filter(prompts.c.reply.is_(None)).label("unanswered"),
    func.coalesce(func.sum(prompts.c.input_tokens + prompts.c.output_tokens), 0).label("tokens"),
    func.coalesce(func.max(cast(prompts.c.estimated, Integer)), 0).label("tokens_estimated"),
    func.sum(prompts.c.cost).label("cost"),
).select_from(prompts.outerjoin(kernels, kernels.c.id == prompts.c.kernel_id))
DUPLICATE = "the kernel is one that was already measured, apart from comments, layout and variable names"


class Dialogue:
    def __init__(self, archive: Archive) -> None:
        self._archive, self._database = archive, archive.database
        self._ours = prompts.c.lane_id == archive.lane_id
        self._all = select(prompts).where(self._ours, _FOR_A_KERNEL)

    def ask(self, question: Question) -> Prompt:
        """Prompts are numbered through the whole search, whose lanes may share a relay folder."""
        search_id = self._archive.search_id
        row = {**question.model_dump(), "text": storable(question.text), "created": time.time()}

        def work(db: Connection) -> Any:
            last = db.scalar(select(func.max(prompts.c.number)).filter_by(search_id=search_id)) or 0
            added = insert(prompts).values(search_id=search_id, lane_id=self._archive.lane_id, number=last + 1, **row)
            return db.execute(added.returning(prompts)).one()

        return Prompt.model_validate(self._database.write(work)._mapping)

    def answer(self, prompt: Prompt, reply: Reply) -> Prompt:
        values = {"reply": reply.text, **reply.model_dump(exclude={"text"})}
        self._database.change(update(prompts).filter_by(id=prompt.id).values(values))
        return prompt.model_copy(update={"reply": reply.text, "cut_off": reply.cut_off})

    def settle(self, prompt: Prompt, outcome: Kernel | str, hold: bool = False) -> Prompt:
        """Store the reply's kernel, or why it held none. With `hold`, a surrogate is to decide on the kernel."""

        def work(db: Connection) -> Any:
            values: dict[str, Any] = {"fault": outcome}
            if isinstance(outcome, Kernel):
                emitter = "model" if prompt.kind == "mutate" else "repair"
                kernel_id, new = self._archive.insert(db, outcome, emitter, prompt.parent_id, hold)
                values = {"kernel_id": kernel_id} if new else {"fault": DUPLICATE}
            db.execute(update(prompts).filter_by(id=prompt.id, kernel_id=None).values(values))
            return db.execute(select(prompts).filter_by(id=prompt.id)).one()

        return Prompt.model_validate(self._database.write(work)._mapping)

    def prompt(self, prompt_id: int) -> Prompt:
        return self._prompts(select(prompts).filter_by(id=prompt_id))[0]

    def unsettled(self) -> list[Prompt]:
        return self._prompts(self._all.filter_by(kernel_id=None, fault=None).order_by(prompts.c.id))

    def recent(self, limit: int) -> list[Prompt]:
        """Settled ones, newest first."""
        settled = prompts.c.kernel_id.is_not(None) | prompts.c.fault.is_not(None)
        return self._prompts(self._all.where(settled).order_by(prompts.c.id.desc()).limit(limit))

    def followed(self) -> set[int]:
        """The prompts whose failure has been sent back."""
        query = select(prompts.c.follows_id).where(self._ours, prompts.c.follows_id.is_not(None))
        return {row.follows_id for row in self._database.rows(query)}

    def use(self) -> ModelUse:
        return ModelUse.model_validate(self._database.rows(USE.where(self._ours))[0]._mapping)

    def _prompts(self, query: Select[Any]) -> list[Prompt]:
        return [Prompt.model_validate(row._mapping) for row in self._database.rows(query)]
