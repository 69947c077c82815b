import typer

from search_service.cli import options, remote
from search_service.cli.submit import given_budget
from search_service.settings import settings_of


def cancel(
    search: options.Search,
    url: options.Url = None,
    home: options.Home = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Stop a coordinator's search. All that it measured is kept."""
    with remote.connect(settings_of(locals())) as client:
        remote.show(client.cancel(search), None, as_json)


def pause(
    search: options.Search,
    url: options.Url = None,
    home: options.Home = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Set a coordinator's search aside."""
    with remote.connect(settings_of(locals())) as client:
        remote.show(client.pause(search), None, as_json)


def resume(
    search: options.Search,
    evals: options.Evals = None,
    minutes: options.Minutes = None,
    max_tokens: options.MaxTokens = None,
    max_replies: options.MaxReplies = None,
    max_cost: options.MaxCost = None,
    watch: options.Watch = False,
    url: options.Url = None,
    home: options.Home = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Have a coordinator go on with a search that has stopped, with larger budgets if wished."""
    budget = given_budget(settings := settings_of(locals()))
    with remote.connect(settings) as client:
        summary = client.resume(search, budget if budget.model_fields_set else None)
        summary = remote.watch(client, search) if watch else summary
    remote.show(summary, None, as_json)
    raise typer.Exit(1 if summary.state == "failed" else 0)
