"""Inputs together with the answers that the judge expects for them."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch

from workers.judge import errors, float64, memory, tolerance
from workers.judge.reference import Inputs, Outputs, Reference
from workers.judge.tolerance import Expected, OwnError

SMALL_OUTPUT = 64
POOLED_DRAWS = 6
SLICES = 8
FAR = 2**20
"""A factor that overflows float16 under any fixed scale that keeps ordinary values precise."""

Truth = tuple[dict[str, torch.Tensor], Sequence[float64.Selection]]


@dataclass(frozen=True)
class InputVariant:
    """One float input scaled or negated. One at a time keeps its structure, and cannot cancel."""

    input: str
    factor: float

    @property
    def label(self) -> str:
        change = {64: "× 64", FAR: "× 2²⁰", 1 / 64: "÷ 64", -1: "negated"}[self.factor]
        return f"{self.input} {change}"

    @property
    def remedy(self) -> str:
        key = "fixed_sign" if self.factor < 0 else "fixed_scale"
        return f'if such inputs cannot occur, the problem may declare KERNELGROVE = {{"{key}": ["{self.input}"]}}'


@dataclass(frozen=True)
class Draw:
    serial: int
    variant: InputVariant | None
    inputs: Inputs
    expected: tuple[Expected, ...]
    """The returned outputs, then the inputs changed in place."""

    @property
    def size(self) -> int:
        return self.inputs.block.nbytes + sum(expected.truth.nbytes for expected in self.expected)


class Dealer:
    """Makes draws from secret seeds."""

    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.has_truth = True
        self._sliced_inputs: Sequence[str] = ()
        self._serials = itertools.count()
        self._priors: dict[InputVariant | None, dict[str, OwnError]] = {}

    def deal(self, variant: InputVariant | None = None) -> Draw:
        with self.reference.blame("the reference"):
            if variant not in self._priors:
                return self._first(variant)
            return self._make(variant, self._priors[variant])

    def _first(self, variant: InputVariant | None) -> Draw:
        """On a few elements the reference may be exact by luck, so their own error is taken over several draws."""
        priors: dict[str, OwnError] = {}
        for count in range(1, POOLED_DRAWS + 1):
            draw = self._make(variant, priors)
            small = [expected for expected in draw.expected if expected.truth.numel() < SMALL_OUTPUT]
            priors |= {expected.name: expected.own.merged(priors.get(expected.name, OwnError())) for expected in small}
            if all(count * expected.truth.numel() >= SMALL_OUTPUT for expected in small):
                break
        self._priors[variant] = priors
        return draw

    def _make(self, variant: InputVariant | None, priors: dict[str, OwnError]) -> Draw:
        reference = self.reference
        inputs = reference.new_inputs()
        for place in reference.inputs.places:
            if variant and place.name == variant.input:
                place.storage(inputs.block).mul_(variant.factor)
        outputs = reference.run(inputs)
        truths, selections = self._truth(inputs, outputs)

        rule, precision = reference.rule, reference.declared.precision
        expected = []
        for name, output in outputs.all.items():
            pairs = (
                zip(selections, outputs.selections, strict=False) if output.dtype in (torch.int32, torch.int64) else ()
            )
            ties = (
                tolerance.calibrate_ties(name, truths[name].view(output.shape), *pair, rule, precision)
                for pair in pairs
            )
            prior = priors.get(name, OwnError())
            expected.append(
                next(filter(None, ties), None)
                or tolerance.calibrate(name, output, truths[name], rule, precision, prior)
            )
        if variant and variant.factor == FAR:
            expected = list(map(tolerance.without_outliers, expected))
        return Draw(next(self._serials), variant, inputs, tuple(expected))

    def _truth(self, inputs: Inputs, outputs: Outputs) -> Truth:
        if self._sliced_inputs:
            return self._truth_in_slices(inputs, outputs)
        wide = outputs
        try:
            wide = self.reference.run(inputs, wide=True) if self.has_truth else outputs
            truths = {name: tolerance.stored(wide.all[name], output) for name, output in outputs.all.items()}
            if all(wide.all[name].shape == output.shape for name, output in outputs.all.items()):
                return truths, wide.selections
            out_of_memory = False
        except Exception as error:
            if self._priors and not memory.is_out_of_memory(error):
                raise
            out_of_memory = memory.is_out_of_memory(error)
        del wide
        if out_of_memory:
            self._sliced_inputs = self._independent_inputs(inputs, outputs)
        else:
            self.has_truth = False  # Such as a reference that casts bits, or uses an operator with no float64 form.
        return self._truth(inputs, outputs)

    def _independent_inputs(self, inputs: Inputs, outputs: Outputs) -> Sequence[str]:
        """The inputs along whose first dimension the reference can be cut without changing its result."""
        batch = {output.shape[:1] for output in outputs.all.values()}
        names = [place.name for place in self.reference.inputs.places if {place.shape[:1]} == batch and place.shape]
        for chosen in (names, names[:1]) if names else ():
            rows = next(self._rows(outputs))
            try:
                part = self.reference.run(inputs, (rows, chosen)).all
            except RuntimeError:
                continue
            if all(_alike(part[name], output[rows]) for name, output in outputs.all.items()):
                return chosen
        raise memory.too_large(self.reference.free_bytes)

    def _rows(self, outputs: Outputs) -> Iterator[slice]:
        batch = len(next(iter(outputs.all.values())))
        step = -(-batch // SLICES)
        return (slice(start, start + step) for start in range(0, batch, step))

    def _truth_in_slices(self, inputs: Inputs, outputs: Outputs) -> Truth:
        parts: dict[str, list[torch.Tensor]] = {name: [] for name in outputs.all}
        selections = []
        for rows in self._rows(outputs):
            wide = self.reference.run(inputs, (rows, self._sliced_inputs), wide=True)
            for name, tensor in wide.all.items():
                parts[name].append(tolerance.stored(tensor, outputs.all[name]))
            selections.append([_narrowed(*pair) for pair in zip(wide.selections, outputs.selections, strict=False)])
            del wide
        return {name: torch.cat(parts.pop(name)) for name in outputs.all}, list(
            map(_joined, zip(*selections, strict=False))
        )


def _narrowed(truth: float64.Selection, like: float64.Selection) -> float64.Selection:
    return replace(truth, values=tolerance.stored(truth.values, like.values).view(truth.values.shape))


def _joined(parts: Sequence[float64.Selection]) -> float64.Selection:
    """Where the batch is not its first dimension, it stays a part, whose shape then matches no output."""
    if len({(part.values.shape[1:], part.indices.shape[1:]) for part in parts}) > 1 or not parts[0].dim:
        return parts[0]
    values, indices = (torch.cat([getattr(part, name) for part in parts]) for name in ("values", "indices"))
    return float64.Selection(values, parts[0].dim, indices)


def relative_difference(first: torch.Tensor, second: torch.Tensor) -> float:
    truth = tolerance.stored(second, second)
    scale = errors.size_of(truth)[0]
    return errors.measure(tolerance.flat(first), truth, errors.Yardstick(scale)).rms / max(scale, 1e-300)


def _alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and relative_difference(first, second) <= tolerance.floor_of(first.dtype, None)


class Pool:
    """Draws shared by all screenings, since the truth costs more than a call. No runner is timed twice on one."""

    def __init__(self, dealer: Dealer, first: Draw, variants: dict[InputVariant, Draw | None], capacity: int) -> None:
        self.dealer = dealer
        self.variants = variants
        """None where memory is too short to keep the draw."""
        self._draws = collections.deque([first] if capacity else [], maxlen=capacity)

    def after(self, serial: int) -> Draw:
        draw = next((draw for draw in self._draws if draw.serial > serial), None)
        if draw is None:
            self._draws.append(draw := self.dealer.deal())
        return draw

    def of_variant(self, variant: InputVariant) -> Draw:
        return self.variants[variant] or self.dealer.deal(variant)
