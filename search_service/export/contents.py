"""Which kernels a search's package holds, and what each serves."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from archive import Database, lanes, listings
from archive.errors import Conflict
from kernelgrove import SearchSummary
from kernelgrove.interface import Interface
from kernelgrove.search import Lane
from kernelgrove.shapes import Row


@dataclass(frozen=True)
class Served:
    """One entry of the package's table: a single shape, or a row's whole span."""

    source: str
    interface: Interface
    lanes: Sequence[Lane]
    row: Row | None = None

    def share_of_best(self, lane: Lane) -> float:
        return self.row.share_of_best[lane.shape] if self.row else 1

    def provenance(self) -> dict[str, Any]:
        shapes = [
            {"sizes": lane.sizes, "share_of_best": self.share_of_best(lane), "best": best}
            for lane in self.lanes
            for best in [lane.best and lane.best.model_dump(mode="json", exclude={"source", "kernel_id"})]
        ]
        span = self.row.span.model_dump(mode="json") if self.row and self.row.span else None
        return {"interface": self.interface.model_dump(mode="json"), "span": span, "shapes": shapes}


def of(database: Database, search: SearchSummary) -> list[Served]:
    """Until a class has its dispatch table, each of its shapes gets its own best. Single shapes come first."""
    interfaces = lanes.interfaces(database, search.id)
    left = {key: lane for lane in search.lanes if lane.best and (key := (lane.hardware, lane.shape)) in interfaces}
    if not left:
        raise Conflict(f"the search {search.id} has no confirmed kernel; let it finish first")
    for key in left:
        _require_exportable(interfaces[key])
    found = []
    for dispatch in search.dispatch:
        for row in dispatch.rows:
            source, keys = (
                listings.kernel(database, row.kernel_id).source,
                [(dispatch.hardware, n) for n in row.share_of_best],
            )
            for group in [keys] if row.span else [[key] for key in keys]:
                if own := [left.pop(key) for key in group if key in left]:
                    found.append(Served(source, interfaces[group[0]], own, row))
    found += [Served(lane.best.source, interfaces[key], [lane]) for key, lane in left.items() if lane.best]
    return sorted(found, key=lambda one: bool(one.row and one.row.span))


def _require_exportable(interface: Interface) -> None:
    if interface.changed_weights:
        raise Conflict(f"a module that changes its own weight {interface.changed_weights[0]} cannot be exported")
    if not interface.inputs:
        raise Conflict("a module that takes no tensor cannot be exported")
    if interface.gradients and interface.changed_inputs:
        raise Conflict("a module with a backward pass cannot be exported if it changes an input")
