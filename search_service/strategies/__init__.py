"""Named ways to make a kernel faster. Each language has a data file here."""

import functools
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from kernelgrove import Hardware
from kernelgrove.kernel import Language
from kernelgrove.problem import Signature
from kernelgrove.record import Record
from kernelgrove.verdict import Profile

SATURATED = 0.85
Trait = Literal[
    "reduction", "matmul", "float32 matmul", "convolution", "window", "selection", "transcendental", "weights", "gather"
]
OPERATORS: dict[Trait, str] = {
    "reduction": r"sum|mean|max|min|norm|var|std|loss|prod|attention|mv$",
    "matmul": r"mm$|mv$|conv|attention|rnn|linear",
    "convolution": r"convolution",
    "window": r"conv|pool|upsample",
    "selection": r"topk|sort|arg(max|min)|kthvalue|median",
    "transcendental": r"exp$|log|tanh|sigmoid|silu|elu|softmax|softplus|mish|sin|cos|erf|attention|rnn",
    "gather": r"index|gather|scatter|embedding|nll",
}


class Strategy(Record):
    name: str
    summary: str
    aims: Literal["bandwidth", "arithmetic", "work"]
    """The first two get more out of a resource; the last leaves less to do."""
    needs: tuple[Trait, ...] = ()
    """The problem must have one of these."""
    hardware: str = ""
    """A regular expression that one of the hardware's facts must hold."""
    advice: str
    example: str


@functools.cache
def of(language: Language) -> tuple[Strategy, ...]:
    tables = tomllib.loads(Path(__file__).with_name(f"{language}.toml").read_text(encoding="utf-8"))["strategy"]
    return tuple(map(Strategy.model_validate, tables))


def fitting(language: Language, hardware: Hardware, signature: Signature) -> list[Strategy]:
    traits = {trait for trait, sign in OPERATORS.items() if any(re.search(sign, name) for name in signature.operators)}
    traits |= {"weights"} if signature.weights else set()
    floats = {dtype for dtype, _ in signature.tensors.values() if "float" in dtype}
    traits |= {"float32 matmul"} if "matmul" in traits and floats == {"float32"} else set()
    facts = "\n".join(hardware.facts.values())
    return [
        strategy
        for strategy in of(language)
        if re.search(strategy.hardware, facts) and (not strategy.needs or traits.intersection(strategy.needs))
    ]


def unmasked(strategies: Sequence[Strategy], profile: Profile | None) -> list[Strategy]:
    """Without those that aim at a resource of which the parent already gets nearly all."""
    shares = {"bandwidth": profile.bandwidth_share, "arithmetic": profile.compute_share} if profile else {}
    return [strategy for strategy in strategies if shares.get(strategy.aims, 0) < SATURATED]
