"""Applies each rule to the leading sources, and then to those results that gained."""

import collections

from archive.records import Entry
from kernelgrove import Kernel
from search_service import rules
from search_service.emitters.emitter import Context, Room
from search_service.emitters.tuner import Tuner
from search_service.search.bandit import NOISE
from search_service.search.shares import Shares

LEADERS = 2
BEHIND = 1.3
TUNED_FIRST = 8


class Rules:
    promised = 0

    def __init__(self, context: Context, tuner: Tuner, shares: Shares) -> None:
        self._context, self._tuner, self._shares = context, tuner, shares
        self._waiting: collections.deque[tuple[Kernel, int]] = collections.deque()
        self._seen: set[int] = set()
        self._done: set[str] = set()
        self._made = context.archive.count("rule")

    def step(self, room: Room) -> None:
        context, wanted = self._context, min(room.runners, room.evaluations)
        if wanted <= 0 or context.compiling_baselines:
            return
        replies = context.replies_so_far()
        leaders = self._tuner.leaders[: LEADERS if replies is None else 1]
        for leader in leaders:
            if leader.time_ms <= BEHIND * leaders[0].time_ms:
                self._consider(leader)
        if self._waiting and (replies is not None or not self._tuner.exhausted):
            wanted = min(wanted, self._shares.allowance("rule", replies) - self._made)
        if not self._offer(wanted) and replies is None and not room.judging and self._tuner.exhausted:
            # Nothing else is left, so a source that is far behind may use the budget.
            for leader in self._tuner.leaders:
                self._consider(leader)
                if self._offer(wanted):
                    return

    def _offer(self, wanted: int) -> int:
        offered = 0
        while offered < wanted and self._waiting:
            child, parent_id = self._waiting.popleft()
            if not self._context.archive.trials(child.family) and self._context.offer(child, "rule", parent_id):
                offered += 1
        self._made += offered
        return offered

    def _consider(self, leader: Entry) -> None:
        if leader.id in self._seen or leader.kernel.family in self._done:
            return
        if self._tuner.owes(leader, TUNED_FIRST):
            return
        self._seen.add(leader.id)
        line = self._context.archive.lineage(leader.id)
        own = [entry for entry in line if entry.kernel.family == leader.kernel.family]
        if own[-1].emitter == "rule" and line[len(own)].time_ms < NOISE * leader.time_ms:
            return
        self._done.add(leader.kernel.family)
        # The newest leader's children go first: those of a source that it has overtaken are worth less.
        self._waiting.extendleft((child, leader.id) for child in reversed(list(rules.children(leader.kernel))))
