import logging
from typing import Annotated

import typer

from search_service.cli import options, output
from search_service.logs import start_logging
from search_service.settings import TOKEN_FILE, revealed, settings_of

MIN_PUBLIC_TOKEN = 16


def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on (127.0.0.1).")] = None,
    port: Annotated[int | None, typer.Option(help="The port (8420); 0 takes a free one.")] = None,
    database: Annotated[
        str | None, typer.Option(help="postgresql://... (KERNELGROVE_DATABASE); or the home's SQLite.")
    ] = None,
    broker: options.Broker = None,
    device: Annotated[
        str | None, typer.Option(help="Without a broker, what to measure on: auto, or a list such as cuda,cpu.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model of searches that name none, or relay:DIR.")] = None,
    base_url: options.BaseUrl = None,
    runners: options.Runners = None,
    allow_drift: options.AllowDrift = None,
    allow_incomplete_sandbox: options.AllowIncomplete = None,
    home: options.Home = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Run the coordinator. Without a broker it measures on this host."""
    settings = settings_of(locals())
    start_logging(settings)
    from search_service.api import server  # Imported here, so that the other commands do not wait for it.

    def announce(url: str) -> None:
        token, log = revealed(settings.token), logging.getLogger("kernelgrove.coordinator")
        token_file = None if token else str(settings.home.absolute() / TOKEN_FILE)
        log.info("the coordinator is listening", extra={"url": url})
        if token and len(token) < MIN_PUBLIC_TOKEN:
            log.warning("KERNELGROVE_TOKEN is short enough to guess, and whoever has it can run code on the workers")
        if as_json:
            output.print_json({"url": url, "token_file": token_file})
        else:
            output.say(f"Listening on {url}, with its API described at {url}/docs.")
            output.say(f"The admin token is in {token_file or 'KERNELGROVE_TOKEN'}.")

    server.serve(settings, announce)
