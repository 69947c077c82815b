"""The `kernelgrove` command."""

import asyncio
import sys

import typer

from kernelgrove import InputError
from search_service.cli import check, doctor, optimize, output
from workers.jobs import JudgeError

app = typer.Typer(
    help="Evolves fast, verified kernels for a PyTorch module.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(optimize.optimize)
app.command()(check.check)
app.command()(doctor.doctor)


def main() -> None:
    try:
        app(prog_name="kernelgrove")
    except (InputError, JudgeError) as error:
        message = output.plain(" ".join(str(error).split()))
        print(f"error: {message}", file=sys.stderr)
        if "--json" in sys.argv:
            output.print_json({"error": message})
        sys.exit(2 if isinstance(error, InputError) else 1)
    except asyncio.CancelledError:
        sys.exit(130)
