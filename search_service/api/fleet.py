"""The workers' own routes. None touches the database. They are no part of the public interface."""

from kernelgrove import Problem
from search_service.api.routing import FleetWorker, Name, Service, new_router
from workers.fleet.protocol import Assignment, Claim, Heartbeat, Instructions
from workers.jobs import Answer

router = new_router("fleet (internal)")


@router.post("/fleet/heartbeat")
async def heartbeat(_: FleetWorker, service: Service, beat: Heartbeat) -> Instructions:
    return service.dispatcher.heartbeat(beat)


@router.post("/fleet/claim")
async def claim_jobs(_: FleetWorker, service: Service, claim: Claim) -> list[Assignment]:
    return service.dispatcher.claim(claim)


@router.post("/fleet/leases/{lease}/answer")
async def finish_job(_: FleetWorker, service: Service, lease: Name, answer: Answer) -> bool:
    return service.dispatcher.finish(lease, answer)


@router.get("/fleet/leases/{lease}/problem")
async def fetch_problem(_: FleetWorker, service: Service, lease: Name) -> Problem | None:
    return service.dispatcher.problem(lease)
