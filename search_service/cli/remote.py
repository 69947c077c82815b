"""What the commands that speak to a coordinator share."""

from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import typer

from kernelgrove import SearchSummary
from kernelgrove.service import LOOPBACK
from search_service.cli import output, results
from search_service.settings import Settings, home_token, revealed
from search_service.units import duration

if TYPE_CHECKING:
    from kernelgrove import Client


def address(settings: Settings) -> tuple[str, str | None]:
    """The URL and the token. The home's own token goes only to this host."""
    url = settings.url or f"http://127.0.0.1:{settings.port}"
    try:
        here = urlsplit(url).hostname in LOOPBACK
    except ValueError:
        here = False
    return url, revealed(settings.token) or (home_token(settings.home) if here else None)


def connect(settings: Settings) -> "Client":
    from kernelgrove import Client

    return Client(*address(settings))


def watch(client: "Client", search_id: str) -> SearchSummary:
    """Says on standard error what has changed. Ctrl-C leaves the search running."""
    said: set[str] = set()
    try:
        for event in client.events(search_id, after=client.NO_VERDICTS):
            if isinstance(event, SearchSummary):
                for key, line in _news(event).items():
                    if key not in said:
                        said.add(key)
                        output.progress.print(output.plain(line))
    except KeyboardInterrupt:
        output.progress.print(f"The search goes on. `kernelgrove cancel {search_id}` stops it.")
        raise typer.Exit(130) from None
    return client.search(search_id)


def _news(summary: SearchSummary) -> dict[str, str]:
    """Each line by what makes it new."""
    news = {warning: f"warning: {warning}" for warning in summary.warnings}
    for lane in summary.lanes:
        line = f"{lane.hardware}: {lane.state}{': ' * bool(lane.reason)}{lane.reason}"
        news[line] = line
        if lane.leader_ms and lane.state == "running":
            key = repr((lane.hardware, lane.leader_ms, 10 * lane.evaluations // summary.budget.evals))
            news[key] = f"{lane.hardware}: {lane.evaluations} evaluations, best {duration(lane.leader_ms)}"
    return news


def show(summary: SearchSummary, out: Path | None, as_json: bool) -> None:
    paths = results.write_kernels(summary, out) if out else {}
    if as_json:
        output.print_json(summary.model_dump(mode="json"))
        return
    results.report(summary, paths)
    if summary.best and not out:
        output.say(f"`kernelgrove status {summary.id} --out DIR` saves the kernel.")
