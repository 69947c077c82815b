"""Has a model rewrite or edit elites, and sends its failures back for repair."""

import asyncio
import collections
from collections.abc import Sequence

from archive.records import Entry, Prompt, Question
from kernelgrove import Kernel
from kernelgrove.kernel import Language
from search_service.emitters.emitter import Context, Room
from search_service.llm import parsing, prompts
from search_service.llm.model import Model, Unavailable
from search_service.search import budgets, selection
from search_service.triage.children import Children

MAX_REPAIRS = 2
MAX_UNUSABLE = 8
MAX_FAILED_REQUESTS = 5
"""In a row. After that the search goes on without the model, and says so."""
FIRST_PAUSE_SECONDS = 1
RECALLED = 8


class Mutation:
    def __init__(self, context: Context, model: Model, languages: Sequence[Language], children: Children) -> None:
        self._context, self._model, self._children = context, model, children
        self._setting = prompts.Setting(context.problem, context.vetted, languages, context.baseline_ms)
        self._wait = context.spec.wait or not model.can_wait
        self._unsent = context.dialogue.unsettled()
        self.in_flight = 0
        self._unjudged: list[int] = []
        self._unusable = 0
        self._failures: collections.Counter[int] = collections.Counter()
        self._answered_once = self._stopped = False
        self.unanswered = 0
        """Prompts that were left for a later run."""

    @property
    def promised(self) -> int:
        return self.in_flight + self.unanswered

    def at_work(self) -> bool:
        return not self._stopped and bool(self.promised or self._unsent or not self.spent())

    def spent(self) -> str | None:
        """Which of the model's budgets allows no further prompt."""
        return budgets.spent_on_model(self._context.spec.budget, self._context.dialogue.use())

    def step(self, room: Room) -> None:
        context, left = self._context, room.evaluations
        for prompt in list(self._unsent):
            if prompt.reply is not None or (left > 0 and not self._stopped):
                self._unsent.remove(prompt)
                self._send(prompt)
                left -= 1
        if self._wait:
            # A first prompt goes out early: a wrong key should not wait for the baselines. The rest learn from them.
            ready = bool(context.archive.statuses())
            limit = 1 if context.compiling_baselines else context.spec.parallel_prompts
            ready = ready and not (context.compiling_baselines and self._answered_once)
        else:
            # Nobody is waiting at the other end, so prompts are written last, when they can hold the most.
            ready = not (room.judging or self.in_flight or self._children.promised or context.compiling_baselines)
            limit = context.spec.parallel_prompts
        # A prompt stays open until its kernel is judged, so that the next one can hold the result.
        self._unjudged = [
            child
            for child in self._unjudged
            if not (self._children.is_skipped(child) or context.archive.entry(child).verdict)
        ]
        limit -= len(self._unjudged)
        while ready and left > 0 and self.promised < limit and not self._stopped and not self.spent():
            self._send(context.dialogue.ask(self._repair() or self._mutate()))
            left -= 1

    def _send(self, prompt: Prompt) -> None:
        self.in_flight += 1
        self._context.spawn(self._converse(prompt))

    async def _converse(self, prompt: Prompt) -> None:
        context = self._context
        try:
            if prompt.reply is None:
                reply = await self._model.ask(
                    f"{context.archive.search_id}-{prompt.number:04}", prompt.text, self._wait
                )
                if reply is None:
                    self.unanswered += 1
                    return
                prompt = context.dialogue.answer(prompt, reply)
            self._answered_once = True
            self._failures.clear()
            self._settle(prompt)
        except Unavailable as error:
            # Counted for each prompt, or one short outage would count once for each that is open.
            self._failures[prompt.id] += 1
            if (failures := self._failures[prompt.id]) >= MAX_FAILED_REQUESTS:
                self._stop(f"{failures} requests in a row failed: {error}")
            if not self._stopped:
                await asyncio.sleep(FIRST_PAUSE_SECONDS * 2 ** (failures - 1))
            self._unsent.append(prompt)
        finally:
            self.in_flight -= 1

    def _settle(self, prompt: Prompt) -> None:
        context = self._context
        parent = context.archive.entry(prompt.parent_id).kernel.source if prompt.parent_id else None
        outcome: Kernel | str
        try:
            outcome = parsing.read_kernel(prompt.reply or "", parent, prompt.cut_off)
        except parsing.Unusable as error:
            outcome = str(error)
        prompt = context.dialogue.settle(prompt, outcome, hold := self._children.holds)
        self._unusable = 0 if prompt.kernel_id else self._unusable + 1
        if prompt.kernel_id:
            self._unjudged.append(prompt.kernel_id)
            self._children.offer(prompt.kernel_id) if hold else context.submit(context.archive.entry(prompt.kernel_id))
        elif self._unusable >= MAX_UNUSABLE:
            self._stop(f"{MAX_UNUSABLE} replies in a row held no new kernel; the last time, {prompt.fault}")

    def _stop(self, cause: str) -> None:
        if not self._stopped:
            self._stopped = True
            self._context.warn(f"the search went on without the model {self._model.name}: {cause}")

    def _repair(self) -> Question | None:
        archive, dialogue = self._context.archive, self._context.dialogue
        followed = dialogue.followed()
        for prompt in reversed(dialogue.recent(4 * self._context.spec.parallel_prompts)):
            if prompt.id in followed or prompt.attempt >= MAX_REPAIRS:
                continue
            parent_id = prompt.kernel_id or prompt.parent_id
            parent = archive.entry(parent_id) if parent_id else None
            if prompt.fault or (parent and parent.verdict and parent.verdict.status not in ("correct", "error")):
                text = prompts.repair(self._setting, parent, prompt.fault, prompt.reply or "")
                return Question(
                    kind="repair", parent_id=parent_id, follows_id=prompt.id, attempt=prompt.attempt + 1, text=text
                )
        return None

    def _is_generated(self, entry: Entry) -> bool:
        """A compiler's code is a poor thing to refine by hand."""
        return (
            next(
                old for old in self._context.archive.lineage(entry.id) if old.emitter not in ("tuner", "transfer")
            ).emitter
            == "inductor"
        )

    def _mutate(self) -> Question:
        archive, dialogue = self._context.archive, self._context.dialogue
        number = dialogue.use().prompts
        plan = selection.plan(
            archive.elites(),
            self._is_generated,
            self._setting.languages,
            number,
            self._context.random("mutate", number),
        )
        attempts = [
            prompts.Attempt(
                parsing.summary(old.reply or ""), old.fault, archive.entry(old.kernel_id) if old.kernel_id else None
            )
            for old in dialogue.recent(RECALLED)
        ]
        known = [attempt for attempt in attempts if attempt.fault or (attempt.entry and attempt.entry.verdict)]
        text = prompts.mutation(self._setting, plan.parent, plan.inspirations, known, plan.direction, plan.language)
        return Question(kind="mutate", parent_id=plan.parent.id if plan.parent else None, text=text)
