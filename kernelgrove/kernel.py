"""A kernel: one Python file that defines `ModelNew`. Nothing here runs it."""

import ast
import builtins
import hashlib
import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Literal, TypeGuard

from kernelgrove import c_source, constants
from kernelgrove.record import Record

Value = bool | int | float | str
Language = Literal["triton", "cuda", "cpp", "sycl", "torch"]
"""`torch` is a kernel with no code of its own."""


class Kernel(Record):
    source: str

    @cached_property
    def fault(self) -> tuple[Literal["compile_error", "invalid"], str] | None:
        """The status and reason, if the text alone shows that this is no kernel."""
        try:
            tree = constants.parse(self.source)
        except ValueError as error:
            return "compile_error", str(error)
        if not constants.defined_names(tree) & {"ModelNew", "*"}:
            return "invalid", "the file defines no `ModelNew`"
        try:
            _read_tune(tree)
        except ValueError as error:
            return "invalid", str(error)
        return None

    @cached_property
    def _tuning(self) -> tuple[dict[str, list[Value]], dict[str, Value]]:
        return ({}, {}) if self.fault else _read_tune(constants.parse(self.source))

    @property
    def tune(self) -> dict[str, list[Value]]:
        """The choices for each tunable constant, its present value among them."""
        return self._tuning[0]

    @cached_property
    def values(self) -> dict[str, Value]:
        return self._tuning[1]

    @cached_property
    def digest(self) -> str:
        """Equal for kernels that differ only in comments, docstrings, layout or the names of local variables."""
        if not self.values:
            return self.family
        return hashlib.sha256(ascii((self.family, sorted(self.values.items()))).encode()).hexdigest()

    @cached_property
    def family(self) -> str:
        """Equal for all variants of one source."""
        return _digest(constants.fill(self.source, self._blanks, dict.fromkeys(self.tune)))

    @cached_property
    def _blanks(self) -> list[constants.Blank]:
        """Only where a constant has a value to itself, as its last assignment must, so that all variants are alike."""
        return [blank for blank in constants.blanks(self.source, self.tune) if not blank[2]] if self.tune else []

    @cached_property
    def language(self) -> Language:
        try:
            nodes = list(ast.walk(constants.parse(self.source)))
        except ValueError:
            return "torch"
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
        imports = [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
        modules = {getattr(node, "module", None) or alias.name for node in imports for alias in node.names}
        if any("__global__" in text for text in texts):
            return "cuda"
        if any("sycl::" in text or "<sycl/" in text for text in texts):
            return "sycl"
        if any(module.partition(".")[0] == "triton" for module in modules):
            return "triton"
        return "cpp" if any(_C_CODE.search(text) for text in texts) else "torch"

    def variant(self, values: Mapping[str, Value]) -> "Kernel":
        if not all(value in self.tune.get(name, ()) for name, value in values.items()):
            return Kernel(source=constants.replace(self.source, values))
        child = Kernel(source=constants.fill(self.source, self._blanks, values))
        # Parsing it again to learn these would cost more than all else that the loop does for a kernel.
        vars(child).update(family=self.family, language=self.language, values={**self.values, **values})
        return child


_C_CODE = re.compile(r'extern\s+"C"|__global__|#include\s*<|\bvoid\s+\w+\s*\(.*\)\s*\{')


def _read_tune(tree: ast.Module) -> tuple[dict[str, list[Value]], dict[str, Value]]:
    found = {name: own for name, _, own in constants.assignments(tree)}
    if "TUNE" not in found:
        return {}, {}
    tune = _literal(found["TUNE"])
    if not isinstance(tune, dict):
        raise ValueError('TUNE must be a literal dictionary, such as {"BLOCK": [256, 512]}')
    choices, values = {}, {}
    for name, options in tune.items():
        if not (isinstance(options, list | tuple) and options and all(map(_is_value, options))):
            raise ValueError(f"TUNE[{name!r}] must be a list of finite numbers, strings or booleans")
        value = _literal(found.get(name))
        if not _is_value(value):
            raise ValueError(f"TUNE names {name!r}, so a top-level `{name} = ...` must give it a literal value")
        choices[name], values[name] = list(dict.fromkeys([*options, value])), value
    return choices, values


def _is_value(value: object) -> TypeGuard[Value]:
    """Values are stored as JSON, which has no infinity and no half of a surrogate pair."""
    if isinstance(value, str):
        return not re.search("[\ud800-\udfff]", value)
    return isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))


def _literal(node: ast.expr | None) -> object:
    try:
        return ast.literal_eval(node) if node else None
    except (ValueError, TypeError):
        return None


def _digest(source: str) -> str:
    try:
        text = ast.dump(_canonical(constants.parse(source)))
    except (ValueError, RecursionError):
        text = source
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _canonical(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and _C_CODE.search(node.value):
            lines = c_source.without_comments(node.value).splitlines()
            node.value = "\n".join(line.strip() for line in lines if line.strip())

    # Only names that nothing outside a function can refer to are renamed.
    nodes = list(ast.walk(tree))
    local = {inner for node in nodes if isinstance(node, ast.FunctionDef) for inner in ast.walk(node)}
    names = [node for node in nodes if isinstance(node, ast.Name)]
    kept = set(dir(builtins)) | {name.id for name in names if name not in local}
    for node in nodes:
        fields = (getattr(node, field, None) for field in ("arg", "name", "asname"))
        kept.update(text.partition(".")[0] for text in fields if isinstance(text, str))
    stored = dict.fromkeys(name.id for name in names if isinstance(name.ctx, ast.Store) and name.id not in kept)
    numbers = {name: f"#{number}" for number, name in enumerate(stored)}
    for name in names:
        name.id = numbers.get(name.id, name.id)
    return tree
