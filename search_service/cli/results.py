"""A search's result, for a person and as files."""

import os
from collections.abc import Mapping
from pathlib import Path

from kernelgrove import InputError, SearchSummary
from kernelgrove.search import SurrogateUse
from search_service.cli import output
from search_service.units import duration


def require_writable(folder: Path) -> None:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"cannot write to {folder}: {existing} is not a writable folder; use --out")


def write_kernels(summary: SearchSummary, folder: Path) -> dict[str, Path]:
    """By hardware class. With several lanes, each has a folder of its own."""
    several = len(summary.lanes) > 1
    return {
        lane.hardware: _write(lane.best.source, folder.absolute() / (lane.hardware if several else ""))
        for lane in summary.lanes
        if lane.best
    }


def _write(source: str, folder: Path) -> Path:
    path = folder / "kernel.py"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.read_bytes() != source.encode():
            # It may be the user's own work, or an earlier result that they still want.
            backups = (folder / f"kernel.{number}.py" for number in range(1, 1 << 30))
            path.rename(next(backup for backup in backups if not backup.exists()))
        path.write_text(source, encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}; the same command with another --out writes it"
        ) from None
    return path


def report(summary: SearchSummary, paths: Mapping[str, Path]) -> None:
    state = summary.state if summary.state in ("finished", "failed", "cancelled") else f"is {summary.state}"
    output.say(f"Search {summary.id} {state}{': ' * bool(summary.reason)}{summary.reason}.")
    if (use := summary.model).replies:
        tokens = f"{'about ' * use.tokens_estimated}{use.tokens:,} tokens"
        cost = f", cost {use.cost:.4g}" if use.cost is not None else ""
        output.say(f"Model: {use.replies} replies, {use.usable} new kernels, {use.correct} correct; {tokens}{cost}.")
    if summary.surrogate.skipped or summary.surrogate.tokens:
        output.say(f"Surrogate: {savings(summary.surrogate)}")
    for lane in summary.lanes:
        if len(summary.lanes) > 1:
            output.say(f"\n{lane.hardware}: {lane.state}", "bold")
        if lane.statuses:
            cells = f"cells filled: {lane.cells_filled}"
            statuses = ", ".join(f"{count} {status}" for status, count in lane.statuses.items())
            output.say(f"{lane.evaluations} evaluations ({statuses}) in {lane.seconds:.0f} s; {cells}.")
        if lane.best:
            output.print_times(lane.best)
            output.print_notes(lane.best)
        elif lane.leader_ms:
            output.say(f"Fastest so far: {duration(lane.leader_ms)}, not confirmed.")
        if lane.hardware in paths:
            output.say(f"Confirmed kernel: {paths[lane.hardware]}")


def savings(use: SurrogateUse) -> str:
    good = sum(quality.good_among_skipped for quality in use.forecasters.values())
    return (
        f"{use.considered} considered, {use.measured} measured ({use.deferred} deferred), {use.skipped} skipped; "
        f"about {use.device_seconds_saved:.0f} device seconds saved for {use.tokens:,} tokens; "
        f"{good} of {use.audited} audited were good."
    )
