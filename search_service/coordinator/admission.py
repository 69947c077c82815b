"""Turns what callers ask for into what is stored, within the operator's limits."""

from archive.records import CheckSpec
from kernelgrove import Budget, InputError
from kernelgrove.requests import CheckRequest, ProblemRequest, SearchRequest
from kernelgrove.search import SearchSpec
from search_service import llm
from search_service.settings import Settings

NO_MODEL = "none"


def search_spec(request: SearchRequest, settings: Settings) -> SearchSpec:
    model = None if request.model == NO_MODEL else request.model or llm.default_name(settings)
    if model and model not in (names := llm.offered_names(settings)):
        raise InputError(f"model: this coordinator offers only: {', '.join([*names, NO_MODEL])}")
    usual = {
        name: value and min(value, getattr(settings.limits, name, None) or value) for name, value in settings.budget
    }
    return SearchSpec(
        budget=budget(request.budget, Budget(**usual), model, settings),
        seed=request.seed,
        baselines=tuple(dict.fromkeys(request.baselines)),
        language=request.language,
        starting_kernels=request.kernels,
        parallel_prompts=settings.parallel_prompts,
        inspect=request.inspect,
        timeout=_timeout(request, settings),
        model=model,
        surrogate=request.surrogate or settings.surrogate,
        device_price=settings.device_price,
    )


def check_spec(request: CheckRequest, settings: Settings) -> CheckSpec:
    baselines = tuple(dict.fromkeys(request.baselines))
    return CheckSpec(
        source=request.kernel, timeout=_timeout(request, settings), baselines=baselines, inspect=request.inspect
    )


def budget(asked: Budget, otherwise: Budget, model: str | None, settings: Settings) -> Budget:
    """Only the budgets that the caller named are taken from `asked`."""
    chosen = otherwise.model_copy(update=asked.model_dump(exclude_unset=True))
    if model and chosen.cost is None:
        chosen = chosen.model_copy(update={"cost": settings.limits.cost})
    for name in ("evals", "minutes", "tokens", "cost"):
        value, limit = getattr(chosen, name), getattr(settings.limits, name)
        if value is not None and limit is not None and value > limit:
            raise InputError(f"budget.{name}: the limit is {limit:.12g} (limits.{name})")
    if model and chosen.cost is not None and not llm.price_of(settings, model):
        raise InputError(f"budget.cost: the operator has set no price for the model {model}")
    return chosen


def _timeout(request: ProblemRequest, settings: Settings) -> float:
    limit = settings.limits.timeout
    if "timeout" not in request.model_fields_set:
        return min(settings.timeout, limit)
    if request.timeout > limit:
        raise InputError(f"timeout: the limit is {limit:g} seconds (limits.timeout)")
    return request.timeout
