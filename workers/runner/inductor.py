"""Makes the code that Inductor generated into a kernel file. All use of Inductor's private API is here."""

import ast
import contextlib
import functools
import itertools
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import torch

from kernelgrove import constants
from kernelgrove.interface import Gradients
from workers import rewrites
from workers.languages.launch import replaced
from workers.runner import wiring
from workers.runner.messages import Reply
from workers.runner.wiring import Unsupported

MAX_BLOCK = {"XBLOCK": 4096, "YBLOCK": 1024, "ZBLOCK": 1024, "R0_BLOCK": 32768, "R1_BLOCK": 32768}
"""Inductor leaves out masks on the assumption that no block is larger."""
FUNCTIONS = ("call", "call_backward")
PLAIN_GRIDS = {"Grid1D": "x", "Grid2D": "xy", "Grid3D": "xyz"}


@dataclass
class _Seed:
    live: dict[str, Any] = field(default_factory=dict)
    """The generated module's variables: its autotuners know which configuration won."""
    definitions: list[str] = field(default_factory=list)
    preamble: list[ast.stmt] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    tune: dict[str, list[Any]] = field(default_factory=dict)
    numbers: dict[str, int] = field(default_factory=dict)
    counter: Iterator[int] = field(default_factory=itertools.count)


def with_rewrites(graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
    """A backend for torch.compile."""
    from torch._functorch import config
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.decomposition import select_decomp_table

    table = dict(select_decomp_table())
    table |= {known: functools.partial(rewrites.rewritten, known, table.get(known)) for known in rewrites.REWRITES}
    # At the usual limits, the long expressions that rewrites make would be stored and read again.
    limits = {"realize_opcount_threshold": 2000, "realize_acc_reads_threshold": 200}
    with config.patch(enable_autograd_cache=False):  # Its key leaves the decompositions out.
        return compile_fx(graph, inputs, config_patches=limits, decompositions=table)


@contextlib.contextmanager
def timings_between(halt: Callable[[], None]) -> Iterator[None]:
    """Calls `halt` before and after each time that Inductor's tuning measures something."""
    from torch._inductor.runtime.benchmarking import benchmarker

    def timing(measure: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        halt()
        try:
            return measure(*arguments, **named)
        finally:
            halt()

    with contextlib.ExitStack() as stack:
        for name in ("benchmark_cpu", "benchmark_gpu"):
            stack.enter_context(replaced(benchmarker, name, functools.partial(timing, getattr(benchmarker, name))))
        yield


def extract(
    problem: str, model: torch.nn.Module, compiled: Callable[..., Any], inputs: Sequence[Any], wanted: Gradients | None
) -> Reply:
    from torch._inductor.output_code import CompiledFxGraph

    graphs, calls = [], []
    run_graph = CompiledFxGraph.__call__

    def recorded(graph: Any, arguments: list[Any]) -> Any:
        given = list(arguments)
        graphs.append(graph)
        calls.append(wiring.GraphCall(given, list(outputs := run_graph(graph, arguments))))
        return outputs

    with replaced(CompiledFxGraph, "__call__", recorded):
        result = compiled(*inputs)
    try:
        if len(calls) != (2 if wanted else 1):
            raise Unsupported(f"the module compiles to {len(calls)} graphs")
        if any(graph.constants for graph in graphs):
            raise Unsupported("the graph holds constant tensors")
        wires = (
            wiring.both_passes(model, inputs, calls, result, wanted)
            if wanted
            else wiring.forward(model, inputs, calls[0], result)
        )
        return Reply(seed=render(problem, [(graph.source_code, _variables(graph)) for graph in graphs], wires))
    except (Unsupported, AttributeError, KeyError, StopIteration) as error:
        return Reply(notes=(str(error) if isinstance(error, Unsupported) else f"this torch differs: {error!r}",))


def _variables(graph: Any) -> dict[str, Any]:
    return vars(next(module for name, module in list(sys.modules.items()) if name.endswith(f".{graph.cache_key}")))


def _add_graph(seed: _Seed, function: str, generated: str, live: dict[str, Any]) -> None:
    tree = ast.parse(generated)
    seed.live, seed.numbers = live, {}
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(ast.Name("async_compile"), kind), arguments)):
                if kind not in ("triton", "cpp_pybinding"):
                    raise Unsupported(f"it holds a kernel of kind {kind}")
                seed.numbers[name] = next(seed.counter)
                (_add_triton if kind == "triton" else _add_cpp)(seed, name, ast.literal_eval(arguments[1]))
            case ast.Import() | ast.ImportFrom() | ast.Assign():
                seed.preamble.append(statement)
    call = next(node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == "call")
    call.name, call.args.args = function, call.args.args[-1:]
    seed.definitions.append(ast.unparse(ast.fix_missing_locations(_Launches(seed).visit(call))))


def render(problem: str, graphs: Sequence[tuple[str, dict[str, Any]]], wires: dict[str, str]) -> str:
    """Each graph is its code and its variables: the forward pass, and perhaps the backward."""
    seed = _Seed()
    for function, (generated, live) in zip(FUNCTIONS, graphs, strict=False):
        _add_graph(seed, function, generated, live)
    template = jinja2.Template(Path(__file__).with_name("seed.py.jinja").read_text(), trim_blocks=True)
    text = template.render(
        imports="\n".join(_needed(seed.preamble, "\n".join(seed.definitions))),
        values={name: repr(value) for name, value in seed.values.items()},
        tune=repr(seed.tune),
        definitions=seed.definitions,
        reference=_reference(problem, taken=constants.defined_names(ast.parse("\n".join(seed.definitions)))),
        **wires,
    )
    return f"{text}\n"


def _add_triton(seed: _Seed, name: str, source: str) -> None:
    for statement in ast.parse(source).body:
        if isinstance(statement, ast.FunctionDef):
            statement.decorator_list = [ast.parse("triton.jit", mode="eval").body]
            statement.name = f"kernel_{seed.numbers[name]}" if statement.name == name else statement.name
            if (text := ast.unparse(statement)) not in seed.definitions:
                seed.definitions.append(text)
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            seed.preamble.append(statement)


def _add_cpp(seed: _Seed, name: str, source: str) -> None:
    seed.preamble += ast.parse("from kernelgrove.runtime import cpp").body
    source, loops = re.subn(r"(#pragma omp for)(?!.*schedule)", r"\1 schedule(SCHEDULE)", source)
    defines = ""
    if loops:
        seed.values["SCHEDULE"], seed.tune["SCHEDULE"] = "static", ["static", "guided"]
        defines = ', {"SCHEDULE": SCHEDULE}'
    text = f"r'''{source}'''" if "'''" not in source else repr(source)
    seed.definitions.append(f"kernel_{seed.numbers[name]} = cpp({text}{defines}).kernel")


class _Launches(ast.NodeTransformer):
    """Rewrites the generated `call` to launch plain kernels, and drops what only Inductor's runtime needs."""

    def __init__(self, seed: _Seed) -> None:
        self.seed = seed

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.With) and "_DeviceGuard" in ast.unparse(node.items[0]):
            return [kept for kept in map(self.visit, node.body) if kept is not None]
        noise = (
            r"torch\.\w+\.set_device|\w+ = get_raw_stream|assert_alignment|assert_size_stride\(buf|\w+ = copy_if_mis"
        )
        if isinstance(node, ast.Expr | ast.Assign) and re.match(noise, ast.unparse(node)):
            return None
        node = self.generic_visit(node)
        match node:
            case ast.Call(ast.Attribute(ast.Name(name), "run"), arguments) if name in self.seed.numbers:
                return ast.parse(
                    self._launch(name, [ast.unparse(argument) for argument in arguments]), mode="eval"
                ).body
            case ast.Call(ast.Name(name)) if name in self.seed.numbers:
                node.func = ast.Name(f"kernel_{self.seed.numbers[name]}")
            case ast.Call(
                ast.Name("empty_strided_cuda" | "empty_strided_xpu" | "empty_strided_cpu" as name),
                [shape, strides, dtype],
            ):
                parts = f"{ast.unparse(shape)}, {ast.unparse(strides)}, dtype={ast.unparse(dtype)}"
                return ast.parse(f"torch.empty_strided({parts}, device={name.split('_')[-1]!r})", mode="eval").body
            case ast.Attribute(ast.Name("extern_kernels"), "mm" | "bmm" | "addmm" | "baddbmm" | "convolution"):
                node.value = ast.Name("torch")
        return node

    def _launch(self, name: str, arguments: list[str]) -> str:
        from torch._inductor.runtime.triton_heuristics import GridExpr

        number, tuner = self.seed.numbers[name], self.seed.live[name]
        config, meta = tuner.launchers[0].config, tuner.inductor_meta
        text = next(text for text in self.seed.definitions if f"def kernel_{number}(" in text)
        declared = next(node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)).args.args
        runtime = [parameter.arg for parameter in declared if parameter.arg not in config.kwargs]
        given = dict(zip([*runtime, *meta.get("extra_launcher_args", ())], arguments, strict=True))
        options = {
            parameter.arg: repr(config.kwargs[parameter.arg]) for parameter in declared if parameter.arg not in given
        }
        options |= {"num_warps": str(config.num_warps), "num_stages": str(config.num_stages)}

        if axes := PLAIN_GRIDS.get(meta["grid_type"]):
            for block in [key for key in options if key in MAX_BLOCK]:
                options[block] = self._tunable(f"{block}_{number}", config.kwargs[block], MAX_BLOCK[block])
            options["num_warps"] = self._tunable(f"WARPS_{number}", config.num_warps, 32)
            grid = [f"triton.cdiv({given[f'{axis}numel']}, {options.get(f'{axis.upper()}BLOCK', 1)})" for axis in axes]
        else:
            sizes = {key: int(value) for key, value in given.items() if value.isdigit()}
            grid = [str(size) for size in GridExpr.from_meta(meta, config).eval_slow({**sizes, **config.kwargs})]
        passed = [given[parameter] for parameter in runtime] + [f"{key}={value}" for key, value in options.items()]
        return f"kernel_{number}[{', '.join(grid)},]({', '.join(passed)})"

    def _tunable(self, name: str, value: int, limit: int) -> str:
        self.seed.values[name] = value
        self.seed.tune[name] = [2**power for power in range(16) if value / 4 <= 2**power <= min(4 * value, limit)]
        return name


def _needed(preamble: list[ast.stmt], code: str) -> list[str]:
    """The imports and aliases that `code` uses."""
    used = {"torch"} | {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    kept = []
    for statement in preamble:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement.names = [alias for alias in statement.names if (alias.asname or alias.name) in used]
        if constants.defined_names(ast.Module([statement], [])) & used:
            kept.append(statement)
    return list(
        dict.fromkeys(ast.unparse(line) for line in sorted(kept, key=lambda line: isinstance(line, ast.Assign)))
    )


def _reference(problem: str, taken: set[str]) -> str:
    """The problem without its inputs: the seed inherits the constructor, and so the parameters' names."""
    body = [
        statement
        for statement in ast.parse(problem).body
        if getattr(statement, "name", None) not in ("get_inputs", "get_init_inputs")
        and getattr(statement, "module", None) != "__future__"
        and not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant))
    ]
    own = {name for name, _, _ in constants.assignments(ast.Module(body, []))} | {getattr(s, "name", "") for s in body}
    if clash := own & {name for name in taken if name in FUNCTIONS or name.startswith("kernel_")}:
        raise Unsupported(f"the problem has its own `{clash.pop()}`")
    return ast.unparse(ast.Module(body, []))
