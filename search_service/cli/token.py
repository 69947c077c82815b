import datetime
from typing import Annotated

import typer
from pydantic import ValidationError
from rich import box
from rich.table import Table

from kernelgrove import InputError
from kernelgrove.errors import explain
from kernelgrove.service import Role
from search_service.cli import options, output, remote
from search_service.settings import settings_of

app = typer.Typer(help="Create, list and revoke a coordinator's tokens.", no_args_is_help=True, rich_markup_mode=None)
Name = Annotated[str, typer.Argument(metavar="NAME", help="Whose it is.")]


@app.command()
def create(
    name: Name,
    role: Annotated[Role, typer.Option(help="What it may do.")] = "submitter",
    url: options.Url = None,
    home: options.Home = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Print a new token. It is shown only this once."""
    with remote.connect(settings_of(locals())) as client:
        try:
            token = client.create_token(name, role)
        except ValidationError as error:
            raise InputError(explain(error)) from None
    output.print_json(token.model_dump()) if as_json else output.say(token.token)


@app.command("list")
def list_tokens(
    url: options.Url = None, home: options.Home = None, config: options.Config = None, as_json: options.Json = False
) -> None:
    """List the tokens' names and roles."""
    with remote.connect(settings_of(locals())) as client:
        tokens = client.tokens()
    if as_json:
        output.print_json({"tokens": [token.model_dump() for token in tokens]})
        return
    table = Table("name", "role", "created", "revoked", box=box.SIMPLE_HEAD)
    for token in tokens:
        days = (str(datetime.date.fromtimestamp(moment)) if moment else "" for moment in (token.created, token.revoked))
        table.add_row(output.plain(token.name), token.role, *days)
    output.print_table(table, "No tokens.")


@app.command()
def revoke(
    name: Name,
    url: options.Url = None,
    home: options.Home = None,
    config: options.Config = None,
    as_json: options.Json = False,
) -> None:
    """Make a token useless, at once."""
    with remote.connect(settings_of(locals())) as client:
        token = client.revoke_token(name)
    output.print_json(token.model_dump()) if as_json else output.say(f"Revoked {token.name}.")
