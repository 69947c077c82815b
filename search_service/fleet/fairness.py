"""Which job a worker gets: that of the tenant which has had least, for its weight. Nothing here changes anything."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from search_service.fleet.roster import Member, Tenant, Ticket
from workers.jobs import Confirm, MeasureBaselines

TURN_SECONDS = 30
"""Opening a problem takes seconds. So on a worker with no room, one gives way only once it is this far ahead."""
IDLE_SECONDS = 2
LOSSES_BEFORE_ALONE = 2


@dataclass(frozen=True)
class Choice:
    ticket: Ticket
    alone: bool
    close: str | None


def choose(member: Member, tenants: Collection[Tenant], now: float) -> Choice | None:
    """`tenants` are those of the worker's class."""
    if member.report.state != "ready" or len(member.held) >= member.report.slots or any(t.alone for t in member.held):
        return None
    busy = {ticket.tenant.digest for ticket in member.held}
    leaving = None
    for tenant in sorted((tenant for tenant in tenants if tenant.queue), key=lambda tenant: tenant.standing(now)):
        runnable = (t for t in tenant.queue if t.language is None or t.language in member.report.hardware.languages)
        if tenant.digest == leaving or not (ticket := next(runnable, None)):
            continue
        close = None
        if tenant.digest not in member.problems and len(member.problems) >= member.report.judges:
            close = _giving_way(member, tenant, tenants, busy, now)
            if close is None or close in busy:
                leaving = leaving or close  # It gets no more jobs here, so that it can be closed.
                continue
        alone = ticket.losses >= LOSSES_BEFORE_ALONE or (compiles(ticket) and tenant.digest not in member.compiled)
        return None if alone and member.held else Choice(ticket, alone, close)
    return None


def compiles(ticket: Ticket) -> bool:
    """Inductor times its own candidates. Other kernels must wait meanwhile, or the baseline would come out weak."""
    job = ticket.job
    names = job.names if isinstance(job, MeasureBaselines) else job.baselines if isinstance(job, Confirm) else ()
    return any(name != "eager" for name in names)


def _giving_way(
    member: Member, wanting: Tenant, tenants: Collection[Tenant], busy: Collection[str], now: float
) -> str | None:
    def lead(digest: str) -> float:
        """In seconds of the whole worker."""
        users = [tenant for tenant in tenants if tenant.digest == digest]
        idle = digest not in busy and not any(user.queue for user in users)
        if not users or (idle and now - member.problems[digest] > IDLE_SECONDS):
            return math.inf
        return min((user.standing(now) - wanting.standing(now)) * user.weight for user in users) / member.report.slots

    ahead = max(member.problems, key=lead)
    # A newcomer need not wait for a turn to end, or a single check would take a minute.
    return ahead if lead(ahead) > (TURN_SECONDS if wanting.served else 0) else None
