import asyncio
import time
from typing import Annotated

from fastapi import Query, Response
from fastapi.concurrency import run_in_threadpool

from archive import checks
from archive.searches import Submission
from kernelgrove.requests import CheckRequest
from kernelgrove.search import ACTIVE
from kernelgrove.service import Check
from search_service.api.routing import Name, Service, Submitter, Viewer, new_router, require_owner
from search_service.coordinator import admission

router = new_router("checks")
Wait = Annotated[float, Query(ge=0, le=600, description="Seconds to wait for the verdict.")]


@router.post("/checks", responses={202: {"model": Check, "description": "No verdict yet: ask again by its id"}})
async def submit_check(
    caller: Submitter, service: Service, request: CheckRequest, response: Response, wait: Wait = 60
) -> Check:
    """Give one kernel a confirmed verdict. If no worker fits, the answer says so at once, and the check waits."""

    def store() -> str:
        spec, how = (
            admission.check_spec(request, service.settings),
            Submission([request.hardware], request.priority, caller.name),
        )
        return checks.submit(service.database, request.to_problem(), spec, how, service.settings.limits.checks)

    check_id = await run_in_threadpool(store)
    service.nudge()
    check = await _awaited(service, check_id, wait, ("queued", "running"))
    response.status_code = 202 if check.state in ACTIVE else 200
    return check


@router.get("/checks/{check_id}")
async def get_check(_: Viewer, service: Service, check_id: Name, wait: Wait = 0) -> Check:
    return await _awaited(service, check_id, wait, ACTIVE)


@router.post("/checks/{check_id}/cancel")
def cancel_check(caller: Submitter, service: Service, check_id: Name) -> Check:
    require_owner(caller, checks.one(service.database, check_id).submitter)
    checks.advance(service.database, check_id, "cancelled", f"cancelled by {caller.name}")
    service.halt(check_id)
    return checks.one(service.database, check_id)


async def _awaited(service: Service, check_id: str, seconds: float, states: tuple[str, ...]) -> Check:
    deadline = time.monotonic() + seconds
    while (check := await run_in_threadpool(checks.one, service.database, check_id)).state in states:
        if time.monotonic() >= deadline or service.stopping.is_set():
            break
        await asyncio.sleep(0.1)
    return check
