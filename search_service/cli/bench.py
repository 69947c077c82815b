import asyncio
import contextlib
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from kernelgrove import InputError, Problem, SearchSummary
from kernelgrove.search import Best, SearchSpec
from kernelgrove.text import read_text
from search_service.bench import chart, scores, suite
from search_service.bench.scores import Board, Score
from search_service.cli import local, options, output, results, scoreboard
from search_service.cli.progress import LiveProgress
from search_service.settings import Settings
from workers import resources
from workers.jobs import Confirm, JudgeError
from workers.local import LocalExecutor


def bench(
    folders: Annotated[list[Path], typer.Argument(metavar="FOLDER...", help="Each file in it is a problem.")],
    only: Annotated[list[str] | None, typer.Option(help="Only problems whose names match, as '?5_*'.")] = None,
    sizes: Annotated[
        list[str] | None, typer.Option("--set", metavar="[PROBLEM.]NAME=VALUE", help="Replace a top-level constant.")
    ] = None,
    kernels: Annotated[Path | None, typer.Option(help="Search nothing: confirm this folder's PROBLEM.py.")] = None,
    rivals: Annotated[Path | None, typer.Option(help="Time this folder's PROBLEM.NAME.py beside each winner.")] = None,
    jobs: Annotated[int, typer.Option(min=1, max=16, help="Problems at once. They take turns on the device.")] = 1,
    device: options.Device = None,
    evals: options.Evals = None,
    minutes: options.Minutes = None,
    max_tokens: options.MaxTokens = None,
    max_replies: options.MaxReplies = None,
    max_cost: options.MaxCost = None,
    names: options.Models = None,
    base_url: options.BaseUrl = None,
    parallel_prompts: options.ParallelPrompts = None,
    language: options.Language = None,
    enable: options.Enable = None,
    disable: options.Disable = None,
    surrogate: options.Surrogate = None,
    seed: options.Seed = None,
    no_wait: options.NoWait = False,
    out: Annotated[Path, typer.Option(help="For bench.json, bench.svg and kernels/.")] = results.DEFAULT_OUT / "bench",
    timeout: options.Timeout = None,
    baselines: options.Baselines = None,
    inspect: options.Inspect = None,
    runners: options.Runners = None,
    home: options.Home = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Run a search for each problem, with these budgets each, and score them. The same command resumes."""
    settings = local.settings_with_models(locals())
    if "eager" not in settings.baselines:
        raise InputError("the baselines must include eager, which scores are measured by")
    problems = suite.problems(folders, only or [], sizes or [])
    results.require_writable(out)
    spec = local.spec_of(settings, wait=not no_wait, confirms_while_waiting=False)
    given = [folder and suite.require_folder(folder) for folder in (kernels, rivals)]
    board = asyncio.run(_Run(settings, spec, given[0], given[1], jobs, out).all(problems))
    if as_json:
        output.print_json(board.model_dump(mode="json"))
    else:
        scoreboard.show(board)
        output.say(f"The figures are in {out.absolute() / 'bench.json'}, and a chart in bench.svg beside it.")
    raise typer.Exit(1 if any(score.state == "failed" for score in board.problems) else 0)


@dataclass(frozen=True)
class _Run:
    settings: Settings
    spec: SearchSpec
    kernels: Path | None
    rivals: Path | None
    jobs: int
    out: Path

    async def all(self, problems: Mapping[str, Problem | str]) -> Board:
        slots = asyncio.Semaphore(self.jobs)
        found = {name: Score(problem=name, state="queued") for name in problems}

        async def one(host: local.Host, name: str, problem: Problem, memory_share: float) -> None:
            async with slots:
                if not host.stop.is_set():
                    score = await self._score(host, problem, memory_share)
                    found[name] = score.model_copy(update={"fingerprint": self._fingerprint(problem)})
                    self._save(scores.board(list(found.values())))

        with contextlib.closing(local.Host(self.settings)) as host:
            earlier, work = self._earlier(host), {}
            for name, problem in problems.items():
                if isinstance(problem, str):
                    found[name] = Score(problem=name, state="refused", reason=problem)
                elif not self.kernels and (done := earlier.get((name, self._fingerprint(problem)))):
                    found[name] = done
                else:
                    work[name] = problem
            await asyncio.gather(*(one(host, name, problem, 1 / self.jobs) for name, problem in work.items()))
            for name, problem in work.items():
                if self.jobs > 1 and found[name].lacked_memory:
                    output.tell(f"{name} lacked memory, and runs again alone")
                    await one(host, name, problem, 1)
        self._save(board := scores.board(list(found.values())))
        return board

    async def _score(self, host: local.Host, problem: Problem, memory_share: float) -> Score:
        score, rivals = Score(problem=problem.name, state="finished"), suite.rivals(self.rivals, problem.name)
        try:
            async with host.executor(problem, memory_share=memory_share) as executor:
                if self.kernels:
                    if not (path := self.kernels / f"{problem.name}.py").exists():
                        return score.model_copy(update={"state": "failed", "reason": f"there is no {path}"})
                    return await self._confirmed(score, executor, read_text(path, "kernel"), rivals)
                with LiveProgress(self.spec.budget.evals, problem.name if self.jobs > 1 else None) as progress:
                    search = await host.search(executor, problem, self.spec, progress)
                score = _spent(search)
                if search.state != "finished" or not search.best:
                    return score
                results.write_kernel(self.out / "kernels" / f"{problem.name}.py", _marked(search, search.best))
                rivals |= _first_round(host, search, self.spec)
                if rivals or resources.lacked_memory(*search.best.notes):
                    return await self._confirmed(score, executor, search.best.source, rivals)
                return score.with_verdict(search.best)
        except (InputError, JudgeError) as error:
            state = "refused" if isinstance(error, InputError) else "failed"
            return score.model_copy(update={"state": state, "reason": str(error)})

    async def _confirmed(self, score: Score, executor: LocalExecutor, source: str, rivals: dict[str, str]) -> Score:
        output.tell(f"Confirming the kernel for {score.problem}")
        job = Confirm(source=source, timeout=self.spec.timeout, baselines=self.spec.baselines, rivals=rivals)
        verdict = await executor.judge(job)
        score = score.model_copy(update={"device_seconds": score.device_seconds + verdict.device_seconds})
        return score.with_verdict(verdict)

    def _fingerprint(self, problem: Problem) -> str:
        settings, spec = self.settings, self.spec.model_dump_json(exclude={"wait"})
        models = [
            name.partition(":")[0] if name.startswith("relay:") else name
            for name in (settings.model or "", *settings.more_models)
        ]
        parts = (
            problem.digest,
            spec,
            settings.device,
            models,
            bool(self.kernels),
            suite.rivals(self.rivals, problem.name),
        )
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

    def _earlier(self, host: local.Host) -> dict[tuple[str, str], Score]:
        """Those that finished with enough memory, and whose searches this home holds."""
        from archive import summaries
        from archive.errors import Unknown

        found = {}
        with contextlib.suppress(OSError, ValidationError):
            for score in Board.model_validate_json((self.out / "bench.json").read_bytes()).problems:
                with contextlib.suppress(Unknown):
                    whole = score.verdict and not score.lacked_memory
                    if whole and summaries.one(host.database, score.search or "").state == "finished":
                        found[score.problem, score.fingerprint] = score
        return found

    def _save(self, board: Board) -> None:
        results.write_text(self.out / "bench.json", board.model_dump_json(indent=2))
        results.write_text(self.out / "bench.svg", chart.svg(board))


def _marked(search: SearchSummary, best: Best) -> str:
    how = "with model-written mutations" if search.model.usable else "with no model's kernel"
    return f"# Found by a Kernelgrove search {how}, on {search.hardware}.\n{best.source}"


def _spent(search: SearchSummary) -> Score:
    return Score(
        **search.model_dump(include={"problem", "state", "reason"}),
        search=search.id,
        replies=search.model.replies,
        tokens=search.model.tokens,
        device_seconds=search.lanes[0].device_seconds,
    ).as_eager(search.lanes[0].baseline_ms)


def _first_round(host: local.Host, search: SearchSummary, spec: SearchSpec) -> dict[str, str]:
    """The fastest kernel of the first prompts, with its author's values."""
    from archive import Archive, lanes
    from archive.dialogue import Dialogue

    archive = Archive(host.database, host.database.read(lambda db: lanes.of(db, search.id))[0])
    attempts = Dialogue(archive).attempts()[: spec.parallel_prompts]
    entries = [archive.entry(attempt.kernel_id) for attempt in attempts if attempt.kernel_id and attempt.time_ms]
    return {scores.FIRST_ROUND: min(entries, key=lambda entry: entry.time_ms).kernel.source} if entries else {}
