"""A search as server-sent events. They are read from the archive, so a listener that comes back misses none."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Depends, Header, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse, ServerSentEvent

from archive import listings, summaries
from archive.database import Outage
from kernelgrove.search import ACTIVE
from search_service.api.routing import MAX_ID, Name, Service, Viewer, new_router

router = new_router("searches")
POLL_SECONDS = 0.4
BATCH = 500


def _existing(_: Viewer, service: Service, search_id: Name) -> str:
    """Asked before the stream begins, while a refusal can still be sent."""
    return summaries.one(service.database, search_id).id


@router.get("/searches/{search_id}/events", response_class=EventSourceResponse)
async def follow_search(
    request: Request,
    service: Service,
    found: Annotated[str, Depends(_existing)],
    last_event_id: Annotated[int, Header(ge=0, le=MAX_ID)] = 0,
) -> AsyncIterator[ServerSentEvent]:
    """`verdict` for each verdict, and `search` whenever the summary changes. It ends when the search stops."""
    shown, after = None, last_event_id
    with contextlib.suppress(Outage):
        while not service.stopping.is_set() and service.access.identify(request.scope["secret"]):
            # In this order, so that all verdicts precede a summary that counts them.
            summary = await run_in_threadpool(summaries.one, service.database, found)
            verdicts = await run_in_threadpool(listings.judged, service.database, found, after, BATCH)
            for verdict in verdicts:
                yield ServerSentEvent(event="verdict", id=str(after := verdict.id), data=verdict)
            if len(verdicts) == BATCH:
                continue
            if summary != shown:
                yield ServerSentEvent(event="search", data=(shown := summary))
            if summary.state not in ACTIVE:
                return
            await asyncio.sleep(POLL_SECONDS)
