"""Which workers fit what a caller asked for, and what to say when none does."""

from collections.abc import Collection

from kernelgrove.kernel import Language
from kernelgrove.service import WorkerReport
from search_service.fleet.roster import Member

AUTO = "auto"
DEAF = {
    "cause": "no message from the broker wakes it",
    "remedy": "check that Redis runs, and that the worker and the coordinator have the same --broker",
}


def fitting(wanted: str, members: Collection[Member]) -> list[Member]:
    """A class's own name, its beginning up to a dash, or `auto`: the GPUs if there are any."""
    if wanted == AUTO:
        return [m for m in members if m.able and m.report.hardware.device != "cpu"] or list(members)
    exact = [member for member in members if member.hardware == wanted]
    return exact or [member for member in members if member.hardware.startswith(f"{wanted}-")]


def classes(members: Collection[Member]) -> dict[str, tuple[Language, ...]]:
    found: dict[str, tuple[Language, ...]] = {}
    for member in sorted((member for member in members if member.able), key=lambda member: member.hardware):
        found[member.hardware] = tuple(
            dict.fromkeys((*found.get(member.hardware, ()), *member.report.hardware.languages))
        )
    return found


def shown(member: Member) -> WorkerReport:
    return member.report.model_copy(update=DEAF) if member.deaf else member.report


def absence(wanted: str, fit: Collection[Member], members: Collection[Member]) -> str | None:
    if any(member.able and not member.deaf for member in fit):
        return None
    said = "no worker takes work" if wanted == AUTO else f"no worker takes work for the hardware class {wanted}"
    if ill := next((shown(member) for member in fit if member.report.state == "unfit" or member.deaf), None):
        return f"{said}: on {ill.name}, {ill.cause}; to mend that, {ill.remedy}"
    others = f", or choose one of: {', '.join(known)}" if (known := classes(members)) else ""
    return f"{said}; start one with `kernelgrove worker`{others}"
