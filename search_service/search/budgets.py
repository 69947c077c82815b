from kernelgrove import Budget
from kernelgrove.search import ModelUse


def spent_on_model(budget: Budget, use: ModelUse) -> str | None:
    """The budget that one more prompt would break. Unanswered prompts count at the average so far."""
    if budget.replies is not None and use.prompts >= budget.replies:
        return f"the budget of {budget.replies} replies is spent"
    scale = (use.prompts + 1) / use.replies if use.replies else 0
    if use.tokens * scale > budget.tokens:
        return f"the budget of {budget.tokens:,} tokens is spent"
    if budget.cost is not None and (use.cost or 0) * scale > budget.cost:
        return f"the cost budget of {budget.cost:g} is spent"
    return None


def describe(budget: Budget, with_model: bool) -> str:
    parts = [f"{budget.evals} evaluations", f"{budget.minutes:g} minutes"]
    if with_model:
        parts.append(f"{budget.tokens:,} tokens")
        parts += [f"{budget.replies} replies"] if budget.replies is not None else []
        parts += [f"a cost of {budget.cost:g}"] if budget.cost is not None else []
    return ", ".join(parts)
