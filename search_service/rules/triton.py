"""Rules for Triton. A function there can read a global only if that is a `tl.constexpr`."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kernelgrove.kernel import Value
from search_service.rules.draft import Draft, keywords

CHEAPER = {
    "libdevice.exp": "cheap_exp",
    "libdevice.isnan": "cheap_isnan",
    "libdevice.rsqrt": "tl.rsqrt",
    "libdevice.sqrt": "tl.sqrt",
    "tl.sqrt_rn": "tl.sqrt",
    "tl.sigmoid": "cheap_sigmoid",
    **{f"triton_helpers.{name}": f"cheap_{name}" for name in ("maximum", "minimum", "max2", "min2")},
    "triton_helpers.online_softmax_combine": "cheap_running_sum",
}


def _functions(draft: Draft) -> Iterator[ast.FunctionDef]:
    for node in draft.tree.body if {"tl", "triton"} <= draft.names else ():
        own = isinstance(node, ast.FunctionDef) and not node.name.startswith("cheap_")
        if own and isinstance(node, ast.FunctionDef) and any("jit" in ast.unparse(d) for d in node.decorator_list):
            yield node


def _knob(draft: Draft, name: str, value: Value, choices: Sequence[Value]) -> str:
    name = draft.knob(name, value, choices)
    draft.define(f"_{name} = tl.constexpr({name})")
    return f"_{name}"


def _unhinted(draft: Draft, name: str) -> Iterator[ast.Call]:
    """The assembler refuses a hint on a volatile access."""
    for function in _functions(draft):
        for call in draft.calls(name, within=function):
            taken = keywords(call).keys() & {"eviction_policy", "cache_modifier", "volatile", None}
            if len(call.args) <= 3 and not taken:
                yield call


def hint_loads(draft: Draft) -> None:
    for call in _unhinted(draft, "tl.load"):
        policy = _knob(draft, "LOAD_POLICY", "evict_first", ["", "evict_first", "evict_last"])
        draft.add_argument(call, f"eviction_policy={policy}")


def hint_stores(draft: Draft) -> None:
    for call in _unhinted(draft, "tl.store"):
        draft.add_argument(call, f"cache_modifier={_knob(draft, 'STORE_HINT', '.cs', ['', '.cs', '.cg'])}")


def _steer_loops(draft: Draft, option: str, name: str, value: int, choices: Sequence[int]) -> None:
    """The innermost loops that load. One around `tl.dot` is steered by its launch."""
    for function in _functions(draft):
        for loop in [node for node in ast.walk(function) if isinstance(node, ast.For)]:
            innermost = sum(isinstance(node, ast.For) for node in ast.walk(loop)) == 1
            loads = any(draft.calls("tl.load", within=loop)) and not any(draft.calls("tl.dot", within=loop))
            for call in draft.calls("range", "tl.range", within=loop.iter) if innermost and loads else ():
                if option not in keywords(call):
                    draft.replace(call.func, "tl.range")
                    draft.add_argument(call, f"{option}={_knob(draft, name, value, choices)}")


def pipeline(draft: Draft) -> None:
    _steer_loops(draft, "num_stages", "LOOP_STAGES", 3, [1, 2, 3, 4])


def unroll(draft: Draft) -> None:
    _steer_loops(draft, "loop_unroll_factor", "LOOP_UNROLL", 2, [1, 2, 4])


def _substitute(draft: Draft, table: Mapping[str, str]) -> None:
    wanted = set()
    for function in _functions(draft):
        for call in draft.calls(*table, within=function):
            wanted.add(name := table[ast.unparse(call.func)])
            draft.replace(call.func, name)
    helpers = [
        (text.partition("def ")[2].partition("(")[0], text.strip())
        for text in Path(__file__).with_name("cheap.py.txt").read_text().split("\n\n\n")
    ]
    for name, text in reversed(helpers):  # Each uses only those before it.
        wanted |= {other for other, _ in helpers if other in text} if name in wanted else set()
    for name, text in helpers:
        if name in wanted - draft.names:
            draft.define(f"\n\n{text}")


def cheapen(draft: Draft) -> None:
    _substitute(draft, CHEAPER)


def cheapen_tanh(draft: Draft) -> None:
    """Apart from the rest, since it loses relative precision near zero, and not every problem bears that."""
    _substitute(draft, {"libdevice.tanh": "cheap_tanh"})
