"""One search's prompts and replies. Each step is stored before the next begins, so a crash costs no tokens."""

import time
from typing import Any

from sqlalchemy import Integer, Select, cast, func, insert, select, update

from archive.archive import Archive
from archive.records import Prompt, Question, Reply
from archive.tables import prompts, verdicts
from kernelgrove import Kernel
from kernelgrove.search import ModelUse


class Dialogue:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._ours = prompts.c.search_id == archive.search_id
        self._all = select(prompts).where(self._ours)

    def ask(self, question: Question) -> Prompt:
        with self._archive.engine.begin() as db:
            number = (db.scalar(select(func.max(prompts.c.number)).where(self._ours)) or 0) + 1
            row = {"search_id": self._archive.search_id, "number": number, "created": time.time()}
            stored = db.execute(insert(prompts).values(**row, **question.model_dump()).returning(prompts)).one()
        return Prompt.model_validate(stored._mapping)

    def answer(self, prompt: Prompt, reply: Reply) -> Prompt:
        values = {"reply": reply.text, **reply.model_dump(exclude={"text"})}
        with self._archive.engine.begin() as db:
            db.execute(update(prompts).filter_by(id=prompt.id).values(values))
        return prompt.model_copy(update={"reply": reply.text, "cut_off": reply.cut_off})

    def settle(self, prompt: Prompt, outcome: Kernel | str) -> Prompt:
        """Store the reply's kernel, or why it held none."""
        with self._archive.engine.begin() as db:
            values: dict[str, Any] = {"fault": outcome}
            if isinstance(outcome, Kernel):
                emitter = "model" if prompt.kind == "mutate" else "repair"
                kernel_id, new = self._archive.insert(db, outcome, emitter, prompt.parent_id)
                again = "the kernel is one that was already measured, apart from comments, layout and variable names"
                values = {"kernel_id": kernel_id} if new else {"fault": again}
            db.execute(update(prompts).filter_by(id=prompt.id).values(values))
        return prompt.model_copy(update=values)

    def unsettled(self) -> list[Prompt]:
        return self._prompts(
            self._all.where(prompts.c.kernel_id.is_(None), prompts.c.fault.is_(None)).order_by(prompts.c.id)
        )

    def recent(self, limit: int) -> list[Prompt]:
        """Settled ones, newest first."""
        settled = prompts.c.kernel_id.is_not(None) | prompts.c.fault.is_not(None)
        return self._prompts(self._all.where(settled).order_by(prompts.c.id.desc()).limit(limit))

    def followed(self) -> set[int]:
        """The prompts whose failure has been sent back."""
        with self._archive.reader.connect() as db:
            return set(db.scalars(select(prompts.c.follows_id).where(self._ours, prompts.c.follows_id.is_not(None))))

    def use(self) -> ModelUse:
        correct = select(verdicts.c.kernel_id).where(verdicts.c.latest, verdicts.c.status == "correct")
        query = select(
            func.count().label("prompts"),
            func.count(prompts.c.reply).label("replies"),
            func.count(prompts.c.kernel_id).label("usable"),
            func.count().filter(correct.where(verdicts.c.kernel_id == prompts.c.kernel_id).exists()).label("correct"),
            func.count().filter(prompts.c.reply.is_(None)).label("unanswered"),
            func.coalesce(func.sum(prompts.c.input_tokens + prompts.c.output_tokens), 0).label("tokens"),
            func.coalesce(func.max(cast(prompts.c.estimated, Integer)), 0).label("tokens_estimated"),
            func.sum(prompts.c.cost).label("cost"),
        )
        with self._archive.reader.connect() as db:
            return ModelUse.model_validate(db.execute(query.where(self._ours)).one()._mapping)

    def _prompts(self, query: Select[Any]) -> list[Prompt]:
        with self._archive.reader.connect() as db:
            return [Prompt.model_validate(row._mapping) for row in db.execute(query)]
