"""One run of a search, from taking its lease to its summary."""

import asyncio
import time

from sqlalchemy import Engine

from archive import Archive
from archive.records import Entry
from archive.searches import LEASE_SECONDS, Lease, find_or_create
from kernelgrove import InputError, Problem, SearchSummary
from kernelgrove.search import Best, SearchSpec, State, SurrogateUse
from search_service.emitters.emitter import Context
from search_service.llm.model import Model
from search_service.search import budgets
from search_service.search.finalists import confirm_best
from search_service.search.loop import Loop, Observer
from workers.jobs import Executor, JudgeError, Vetted


async def run_search(
    engine: Engine,
    problem: Problem,
    spec: SearchSpec,
    executor: Executor,
    model: Model | None,
    observer: Observer,
    stop: asyncio.Event,
    fresh: bool = False,
) -> SearchSummary:
    vetted = await executor.vet()
    _check_language(spec, vetted, model)
    archive = Archive(engine, find_or_create(engine, problem, vetted.hardware.name, spec, fresh), vetted.hardware.name)
    lease = await _take_lease(archive, spec)
    renewal = asyncio.create_task(_renew(lease, stop))
    state: State = "failed"
    reason = "it was cut short"
    try:
        loop = Loop(problem, spec, vetted, archive, executor, model, observer)
        resumed = f", resumed after {loop.evaluations} evaluations" if loop.evaluations else ""
        observer.note(f"Search {archive.search_id}: {problem.name} on {vetted.hardware.name}{resumed}")
        observer.note(f"Budget: {budgets.describe(spec.budget, model is not None)}")
        for warning in vetted.warnings:
            loop.context.warn(warning)
        best = None
        try:
            state, reason = await loop.run(lambda: lease.seconds, stop)
            if renewal.done():
                raise InputError(f"another process has taken over the search {archive.search_id}")
            observer.activity("confirming the best kernel")
            best = await _confirm(loop.context, state)
        except JudgeError as error:
            state, reason = "failed", str(error)
        if best is None and state == "finished":
            state, reason = "failed", "no kernel was judged correct"
        return _summary(loop, state, reason, lease.seconds, best)
    except InputError as error:
        state, reason = "failed", str(error)
        raise
    finally:
        renewal.cancel()
        lease.release(state, reason)


def _check_language(spec: SearchSpec, vetted: Vetted, model: Model | None) -> None:
    hardware = vetted.hardware
    if model and not hardware.languages:
        raise InputError("no C++ compiler was found, so no kernel can be built here; see `kernelgrove doctor`")
    if spec.language and spec.language not in hardware.languages:
        raise InputError(
            f"{hardware.name} does not run {spec.language}; it runs: {', '.join(hardware.languages) or 'nothing'}"
        )


async def _take_lease(archive: Archive, spec: SearchSpec) -> Lease:
    """An owner on another host may be dead. If so, its lease soon ends."""
    lease, deadline = Lease(archive.engine, archive.search_id), time.monotonic() + LEASE_SECONDS + 1
    while holder := lease.take(spec):
        if time.monotonic() > deadline:
            raise InputError(f"the search {archive.search_id} is being run by {holder}; use --fresh or another --seed")
        await asyncio.sleep(0.5)
    return lease


async def _renew(lease: Lease, stop: asyncio.Event) -> None:
    while lease.renew():
        await asyncio.sleep(LEASE_SECONDS / 5)
    stop.set()


async def _confirm(context: Context, state: State) -> Entry | None:
    if state == "failed":
        return None
    # Whoever interrupts does not want to wait for a compiler, nor for NVIDIA's tools.
    hurried = state == "cancelled"
    baselines = [
        name for name in context.spec.baselines if name in context.baseline_ms or name == "eager" or not hurried
    ]
    return await confirm_best(context, baselines, inspect=context.spec.inspect and state == "finished")


def _summary(loop: Loop, state: State, reason: str, seconds: float, best: Entry | None) -> SearchSummary:
    context = loop.context
    archive, use = context.archive, context.dialogue.use()
    if use.replies and not use.correct:
        context.warn(
            f"the model yielded nothing usable: {use.replies} replies, {use.usable} new kernels, none of them correct"
        )
    found = None
    if best and best.verdict:
        found = Best(
            **dict(best.verdict), source=best.kernel.source, emitter=best.emitter, language=best.kernel.language
        )
    return SearchSummary(
        id=archive.search_id,
        state=state,
        reason=reason,
        problem=context.problem.name,
        hardware=archive.hardware,
        evaluations=loop.evaluations,
        cells_filled=len(archive.elite_ms()),
        seconds=seconds,
        statuses=archive.statuses(),
        surrogate=SurrogateUse(considered=loop.evaluations, measured=loop.evaluations, skipped=0),
        model=use,
        best=found,
        warnings=tuple(loop.warnings),
    )
