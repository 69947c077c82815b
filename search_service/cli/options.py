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
Device = Annotated[str | None, typer.Option(help="auto (the default), cpu, cuda, rocm or xpu; or one GPU, as cuda:1.")]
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
Evals = Annotated[int | None, typer.Option(help="Budget of kernels judged (200).")]
Minutes = Annotated[float | None, typer.Option(help="Budget of time, before the final confirmation (20).")]
MaxTokens = Annotated[int | None, typer.Option(help="Budget of the model's tokens (1,000,000).")]
MaxReplies = Annotated[int | None, typer.Option(help="Budget of the model's replies.")]
MaxCost = Annotated[float | None, typer.Option(help="Budget of money, at the price in the settings.")]
Language = Annotated[str | None, typer.Option(help="Ask the model only for triton, cuda, cpp or sycl.")]
Starts = Annotated[list[Path] | None, typer.Option("--from", help="A kernel to start from.")]
Seed = Annotated[int | None, typer.Option(help="Another seed is another search (0).")]
Runners = Annotated[int | None, typer.Option(help="Kernels that may compile at once (by cores and memory).")]
Surrogate = Annotated[str | None, typer.Option(help="What may skip kernels: auto (the default), llm, learned or off.")]
Url = Annotated[str | None, typer.Option(help="The coordinator (KERNELGROVE_URL). Its token is KERNELGROVE_TOKEN.")]
Broker = Annotated[str | None, typer.Option(help="redis://:PASSWORD@HOST:PORT/0 (KERNELGROVE_BROKER).")]
Search = Annotated[str, typer.Argument(metavar="SEARCH", help="A search's id.")]
Watch = Annotated[bool, typer.Option("--watch", help="Follow the search until it stops.")]
Save = Annotated[
    Path | None, typer.Option("--out", help="Write the best kernel of each hardware class to this folder.")
]
Label = Annotated[str | None, typer.Option(help="Appended to the hardware class, to keep these times apart.")]
AllowDrift = Annotated[bool | None, typer.Option("--allow-drift", help="Work even if the device has become slower.")]
AllowIncomplete = Annotated[
    bool | None, typer.Option("--allow-incomplete-sandbox", help="Work even if a layer of the sandbox is missing.")
]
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
