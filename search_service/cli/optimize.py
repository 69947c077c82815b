import asyncio
import os
import signal
from pathlib import Path
from typing import Annotated

import typer

from kernelgrove import InputError, Problem, SearchSummary
from kernelgrove.search import SearchSpec
from kernelgrove.text import read_text
from search_service.cli import options, output
from search_service.cli.progress import LiveProgress
from search_service.settings import Settings, load_settings
from workers.local import LocalExecutor

DEFAULT_OUT = Path("kernelgrove-out")


def optimize(
    problem: options.ProblemPath,
    device: options.Device = None,
    sizes: options.Sizes = None,
    includes: options.Includes = None,
    evals: Annotated[int | None, typer.Option(help="Budget of kernels judged (200).")] = None,
    minutes: Annotated[float | None, typer.Option(help="Budget of time, before the final confirmation (20).")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="Budget of the model's tokens (1,000,000).")] = None,
    max_replies: Annotated[int | None, typer.Option(help="Budget of the model's replies.")] = None,
    max_cost: Annotated[float | None, typer.Option(help="Budget of money, at the price in the settings.")] = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    parallel_prompts: Annotated[int | None, typer.Option(help="Prompts that may be open at once (4).")] = None,
    language: Annotated[str | None, typer.Option(help="Ask the model only for triton, cuda or cpp.")] = None,
    starts: Annotated[list[Path] | None, typer.Option("--from", help="A kernel to start from.")] = None,
    seed: Annotated[int | None, typer.Option(help="Another seed is another search (0).")] = None,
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
    runners: Annotated[int | None, typer.Option(help="Kernels that may compile at once (by cores and memory).")] = None,
    home: options.Home = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Search for a fast kernel, here, with no server. The same command resumes the search."""
    settings = load_settings(config, {name: value for name, value in locals().items() if name in Settings.model_fields})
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
    )
    _require_writable(out or DEFAULT_OUT)
    summary = asyncio.run(_search(loaded, spec, settings, fresh))
    path = _write_kernel(summary, out or DEFAULT_OUT / f"{summary.problem}-{summary.id}")
    if as_json:
        document = summary.model_dump(mode="json", exclude={"best": {"source"}})
        output.print_json({**document, "best": {"path": str(path), **document["best"]} if path else None})
    else:
        _report(summary, path)
    raise typer.Exit(1 if summary.state == "failed" else 0)


async def _search(problem: Problem, spec: SearchSpec, settings: Settings, fresh: bool) -> SearchSummary:
    # Imported here, so that the other commands do not wait for SQLAlchemy and Optuna.
    from archive import open_database
    from search_service.llm import open_model
    from search_service.search.run import run_search

    model = open_model(settings)
    engine = open_database(settings.open_home())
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
                return await run_search(engine, problem, spec, executor, model, progress, stop, fresh)
    finally:
        engine.dispose()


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


def _require_writable(folder: Path) -> None:
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"cannot write to {folder}: {existing} is not a writable folder; use --out")


def _write_kernel(summary: SearchSummary, folder: Path) -> Path | None:
    if summary.best is None:
        return None
    path = folder.absolute() / "kernel.py"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if path.exists() and path.read_bytes() != summary.best.source.encode():
            # It may be the user's own work, or an earlier result that they still want.
            backups = (folder / f"kernel.{number}.py" for number in range(1, 1 << 30))
            path.rename(next(backup for backup in backups if not backup.exists()))
        path.write_text(summary.best.source, encoding="utf-8")
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}; the same command with another --out writes it"
        ) from None
    return path


def _report(summary: SearchSummary, path: Path | None) -> None:
    output.say(
        f"Search {summary.id} {'is waiting' if summary.state == 'waiting' else summary.state}: {summary.reason}."
    )
    cells = f"cells filled: {summary.cells_filled}"
    statuses = ", ".join(f"{count} {status}" for status, count in summary.statuses.items())
    output.say(f"{summary.evaluations} evaluations ({statuses}) in {summary.seconds:.0f} s; {cells}.")
    if (use := summary.model).replies:
        tokens = f"{'about ' * use.tokens_estimated}{use.tokens:,} tokens"
        cost = f", cost {use.cost:.4g}" if use.cost is not None else ""
        output.say(f"Model: {use.replies} replies, {use.usable} new kernels, {use.correct} correct; {tokens}{cost}.")
    if summary.best:
        output.print_times(summary.best)
        output.print_notes(summary.best)
        output.say(f"Confirmed kernel: {path}")
    if summary.state in ("waiting", "cancelled"):
        output.say("The same command goes on from here.")
