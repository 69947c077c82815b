"""The `kernelgrove` command."""

import asyncio
import sys

import typer

from kernelgrove import InputError, ServiceError
from search_service.cli import check, control, doctor, optimize, output, serve, status, submit, surrogate, token, worker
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
for command in (
    serve.serve,
    worker.worker,
    submit.submit,
    status.status,
    control.cancel,
    control.pause,
    control.resume,
):
    app.command()(command)
app.add_typer(surrogate.app, name="surrogate")
app.add_typer(token.app, name="token")


def main() -> None:
    try:
        app(prog_name="kernelgrove")
    except (InputError, JudgeError, ServiceError) as error:
        message = output.plain(" ".join(str(error).split()))
        print(f"error: {message}", file=sys.stderr)
        if "--json" in sys.argv:
            output.print_json({"error": message})
        sys.exit(1 if isinstance(error, JudgeError) else 2)
    except asyncio.CancelledError:
        sys.exit(130)
