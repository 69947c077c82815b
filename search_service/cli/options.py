"""Options that several commands share. Those that are settings default to None, which means not given."""

from pathlib import Path
from typing import Annotated

import typer
from pydantic import ValidationError

from kernelgrove import InputError, Problem
from kernelgrove.errors import explain
from kernelgrove.problem import ToleranceRule, parse_sizes

ProblemPath = Annotated[
    Path, typer.Argument(metavar="PROBLEM", help="A file with Model, get_inputs and get_init_inputs.")
]
Device = Annotated[str | None, typer.Option(help="auto (the default), cpu, cuda or cuda:N.")]
Sizes = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Replace a top-level constant.")]
Includes = Annotated[list[Path] | None, typer.Option("--include", help="A file or folder that the problem needs.")]
Timeout = Annotated[float | None, typer.Option(help="Seconds for one kernel, its compilation included (120).")]
Baselines = Annotated[str | None, typer.Option(help="Any of eager,compile,autotune (all three).")]
Factor = Annotated[
    float | None, typer.Option("--tolerance", help="Allow this many times the reference's own error (4).")
]
Rtol = Annotated[float | None, typer.Option(help="A fixed relative tolerance, in place of the calibrated one.")]
Atol = Annotated[float | None, typer.Option(help="A fixed absolute tolerance, in place of the calibrated one.")]
Inspect = Annotated[
    bool | None, typer.Option(help="Run compute-sanitizer and Nsight Compute on the result, if installed.")
]
Model = Annotated[str | None, typer.Option(help="A model's name at the endpoint, or relay:DIR.")]
BaseUrl = Annotated[str | None, typer.Option(help="An OpenAI-compatible endpoint (OPENAI_BASE_URL).")]
Home = Annotated[Path | None, typer.Option(help="The folder for the archive and the caches.")]
Config = Annotated[Path | None, typer.Option(help="The settings file (kernelgrove.toml, if there is one).")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]


def load_problem(
    path: Path,
    sizes: list[str] | None,
    includes: list[Path] | None,
    factor: float | None,
    rtol: float | None,
    atol: float | None,
) -> Problem:
    given = {name: value for name, value in (("factor", factor), ("rtol", rtol), ("atol", atol)) if value is not None}
    try:
        tolerance = ToleranceRule(**given) if given else None
    except ValidationError as error:
        raise InputError(f"tolerance: {explain(error)}") from None
    return Problem.load(path, parse_sizes(sizes or []), includes or [], tolerance)
