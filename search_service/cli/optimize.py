import asyncio
import signal
from pathlib import Path
from typing import Annotated

import typer

from kernelgrove import Problem, SearchSummary
from kernelgrove.search import SearchSpec
from kernelgrove.text import read_text
from search_service.cli import options, output, results
from search_service.cli.progress import LiveProgress
from search_service.settings import Settings, settings_of
from workers.local import LocalExecutor

DEFAULT_OUT = Path("kernelgrove-out")


def optimize(
    problem: options.ProblemPath,
    device: options.Device = None,
    sizes: options.Sizes = None,
    includes: options.Includes = None,
    evals: options.Evals = None,
    minutes: options.Minutes = None,
    max_tokens: options.MaxTokens = None,
    max_replies: options.MaxReplies = None,
    max_cost: options.MaxCost = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    parallel_prompts: Annotated[int | None, typer.Option(help="Prompts that may be open at once (4).")] = None,
    language: options.Language = None,
    starts: options.Starts = None,
    surrogate: options.Surrogate = None,
    forecast_model: Annotated[str | None, typer.Option(help="A cheaper model for forecasts, or relay:DIR.")] = None,
    seed: options.Seed = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Start anew, and do not resume.")] = False,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="With a relay, stop once only replies are missing.")
    ] = False,
    out: Annotated[Path | None, typer.Option(help="The folder for kernel.py (kernelgrove-out/PROBLEM-SEARCH).")] = None,
    timeout: options.Timeout = None,
    baselines: options.Baselines = None,
    factor: options.Factor = None,
    rtol: options.Rtol = None,
    atol: options.Atol = None,
    inspect: options.Inspect = None,
    runners: options.Runners = None,
    home: options.Home = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Search for a fast kernel, here, with no server. The same command resumes the search."""
    settings = settings_of(locals())
    loaded = options.load_problem(problem, sizes, includes, factor, rtol, atol)
    spec = SearchSpec(
        budget=settings.budget,
        seed=settings.seed,
        baselines=settings.baselines,
        language=settings.language,
        starting_kernels=tuple(read_text(path, "kernel") for path in starts or ()),
        parallel_prompts=settings.parallel_prompts,
        wait=not no_wait,
        inspect=settings.inspect,
        timeout=settings.timeout,
        surrogate=settings.surrogate,
        device_price=settings.device_price,
    )
    results.require_writable(out or DEFAULT_OUT)
    summary = asyncio.run(_search(loaded, spec, settings, fresh))
    paths = results.write_kernels(summary, out or DEFAULT_OUT / f"{summary.problem}-{summary.id}")
    path = paths.get(summary.hardware)
    if as_json:
        document = summary.model_dump(
            mode="json", exclude={"best": {"source"}, "lanes": {"__all__": {"best": {"source"}}}}
        )
        output.print_json({**document, "best": {"path": str(path), **document["best"]} if path else None})
    else:
        results.report(summary, paths)
        if summary.state in ("waiting", "cancelled", "paused"):
            output.say("The same command goes on from here.")
    raise typer.Exit(1 if summary.state == "failed" else 0)


async def _search(problem: Problem, spec: SearchSpec, settings: Settings, fresh: bool) -> SearchSummary:
    # Imported here, so that the other commands do not wait for SQLAlchemy and Optuna.
    from archive import open_database
    from search_service.llm import open_forecaster, open_model
    from search_service.search.here import search_here

    model, forecaster = open_model(settings), open_forecaster(settings)
    database = open_database(settings.open_home())
    stop = asyncio.Event()
    try:
        async with LocalExecutor(problem, settings.home, settings.device, settings.runners) as executor:
            with LiveProgress(spec.budget.evals) as progress:
                await executor.vet()
                _stop_on_signals(stop, progress)
                if model is None:
                    progress.note("No model chosen (--model): searching with the compiler's seeds and the tuner.")
                elif model.can_wait:
                    progress.note(f"Answer each ID.prompt.md in {settings.model} with an ID.reply.md beside it.")
                return await search_here(database, problem, spec, executor, model, progress, stop, fresh, forecaster)
    finally:
        database.engine.dispose()


def _stop_on_signals(stop: asyncio.Event, progress: LiveProgress) -> None:
    task = asyncio.current_task()

    def interrupt() -> None:
        if stop.is_set() and task:
            task.cancel()
        else:
            progress.note("Stopping, and confirming the best kernel so far. Interrupt again to leave at once.")
            stop.set()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, interrupt)
