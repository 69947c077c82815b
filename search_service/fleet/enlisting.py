"""Makes a worker's agent from the settings, for `worker` and for a coordinator that measures by itself."""

from search_service.settings import Settings
from workers import resources
from workers.fleet.agent import Agent
from workers.fleet.health import Health
from workers.fleet.protocol import Coordinator
from workers.local import LocalExecutor

MAX_SLOTS = 32


def enlist(coordinator: Coordinator, device: str, settings: Settings) -> Agent:
    home = settings.open_home()
    health = Health(home, device, settings.label, settings.allow_drift, settings.allow_incomplete_sandbox)
    return Agent(
        coordinator,
        health.examine,
        lambda problem, memory_share: LocalExecutor(problem, home, device, settings.runners, memory_share),
        slots=settings.runners or min(resources.cores(), MAX_SLOTS),
        judges=settings.judges,
        control_seconds=60 * settings.control_minutes,
        pulse=home / "worker-ready",
    )
