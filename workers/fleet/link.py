"""The coordinator as a worker reaches it, over HTTP."""

from pydantic import RootModel

from kernelgrove import Client, Problem
from workers.fleet.protocol import Assignment, Claim, Heartbeat, Instructions
from workers.jobs import Answer

_Assignments, _Problem, _Counted = RootModel[list[Assignment]], RootModel[Problem | None], RootModel[bool]


class Link(Client):
    def heartbeat(self, beat: Heartbeat) -> Instructions:
        return self._ask(Instructions, "POST", "fleet/heartbeat", beat)

    def claim(self, claim: Claim) -> list[Assignment]:
        return self._ask(_Assignments, "POST", "fleet/claim", claim).root

    def problem(self, lease: str) -> Problem | None:
        return self._ask(_Problem, "GET", f"fleet/leases/{lease}/problem").root

    def finish(self, lease: str, answer: Answer) -> bool:
        return self._ask(_Counted, "POST", f"fleet/leases/{lease}/answer", answer).root
