"""Calibrates how far an output may be from the float64 truth, and says how one that is too far misses."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from kernelgrove.problem import ToleranceRule
from kernelgrove.verdict import OutputError
from workers.judge import errors
from workers.judge.errors import Yardstick
from workers.judge.float64 import Selection

PRECISION_EPSILON = {"tf32": 2.0**-10, "float16": 2.0**-10, "bfloat16": 2.0**-7}
MEDIAN_SAMPLE = 1 << 16
MIN_FOR_MEDIAN = 64
NEGLIGIBLE = 2.0**-40


@dataclass(frozen=True)
class OwnError:
    """How far the reference itself is from the truth."""

    scale: float = 0
    largest: float = 0
    rms: float = 0

    def merged(self, other: "OwnError") -> "OwnError":
        return OwnError(max(self.scale, other.scale), max(self.largest, other.largest), max(self.rms, other.rms))


@dataclass(frozen=True)
class Expected:
    name: str
    shape: tuple[int, ...]
    truth: torch.Tensor
    """Flat, and rounded to float32 unless the output is wider: that is far below any floor."""
    yardstick: Yardstick
    largest_limit: float
    rms_limit: float
    own: OwnError
    peak: float
    not_finite: int
    selection: Selection | None = None
    """If set, the output holds indices into its values, and `truth` is what they should pick."""


@dataclass(frozen=True)
class Comparison:
    error: OutputError | None
    closeness: float
    """The errors as a share of their limits."""
    reason: str = ""


def flat(tensor: torch.Tensor) -> torch.Tensor:
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).contiguous().view(-1)


def stored(truth: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """The truth as it is kept, for an output of `like`'s type."""
    wide = like.dtype in (torch.float64, torch.complex128)
    values = flat(truth)
    return values.to(torch.float32 if values.is_floating_point() and not wide else values.dtype, copy=True)


def floor_of(dtype: torch.dtype, precision: str | None) -> float:
    if not dtype.is_floating_point:
        return 0
    epsilon = torch.finfo(dtype).eps * (128 if dtype.itemsize >= 4 else 1)
    return max(epsilon, PRECISION_EPSILON.get(precision or "", 0))


def calibrate(
    name: str, reference: torch.Tensor, truth: torch.Tensor, rule: ToleranceRule, precision: str | None, prior: OwnError
) -> Expected:
    """`truth` comes from `stored`. `prior` is from other draws, for outputs too small to speak for themselves."""
    shape = (*reference.shape, 2) if reference.is_complex() else tuple(reference.shape)
    value = flat(reference)
    scale, peak, not_finite = errors.size_of(truth)
    found = errors.measure(value, truth, Yardstick(scale))
    if math.isinf(found.largest):
        # Where one of the two overflows and the other does not, the reference decides.
        narrow = value.to(truth.dtype)
        truth = torch.where(narrow.isfinite() & truth.isfinite(), truth, narrow)
        scale, peak, not_finite = errors.size_of(truth)
        found = errors.measure(value, truth, Yardstick(scale))
    own = OwnError(scale, found.largest, found.rms)
    if rule.fixed and value.is_floating_point():
        return Expected(
            name, shape, truth, Yardstick(scale, rule.rtol or 0), rule.atol or 0, math.inf, own, peak, not_finite
        )

    floor = floor_of(value.dtype, precision)
    pooled = own.merged(prior)
    yardstick, least = Yardstick(scale), 0.0
    if value.is_floating_point():
        limits = torch.finfo(value.dtype)
        # GPUs may flush subnormal results to zero; float16's are ordinary numbers to their float32 arithmetic.
        least = limits.tiny * limits.eps if limits.tiny > 1e-30 else limits.tiny
        negligible = max(limits.tiny, NEGLIGIBLE * scale)
        yardstick = Yardstick(
            scale, floor, rule.factor * _median_relative(value, truth, negligible) + floor, negligible
        )
    base = floor * pooled.scale + least
    return Expected(
        name,
        shape,
        truth,
        yardstick,
        rule.factor * pooled.largest + base,
        rule.factor * pooled.rms + base,
        own,
        peak,
        not_finite,
    )


def calibrate_ties(
    name: str, output: torch.Tensor, truth: Selection, reference: Selection, rule: ToleranceRule, precision: str | None
) -> Expected | None:
    """If the true `output` is this selection's indices, expect any indices that pick values as good."""
    indices = truth.indices
    if output.dim() == indices.dim() and 0 < output.shape[truth.dim] < indices.shape[truth.dim]:
        indices = indices.narrow(truth.dim, 0, output.shape[truth.dim])
    if truth.values.shape != reference.values.shape or not torch.equal(flat(indices), flat(output).long()):
        return None
    values = stored(truth.values, reference.values)
    source = calibrate(name, reference.values, values, rule, precision, OwnError())
    selection = Selection(values.view(truth.values.shape), truth.dim, indices)
    return replace(
        source,
        shape=tuple(output.shape),
        truth=flat(selection.values.gather(truth.dim, indices)),
        yardstick=Yardstick(source.yardstick.scale, source.yardstick.floor),
        rms_limit=math.inf,
        not_finite=0,
        selection=selection,
    )


def without_outliers(expected: Expected) -> Expected:
    """Only the median error, and being finite. On huge inputs a few elements after a sigmoid fall by chance."""
    own = replace(expected.own, largest=0)
    return replace(expected, largest_limit=torch.finfo(torch.float32).max, rms_limit=math.inf, own=own)


def compare(output: torch.Tensor, expected: Expected) -> Comparison:
    return begin_comparing(output, expected)()


def begin_comparing(output: torch.Tensor, expected: Expected) -> Callable[[], Comparison]:
    value = flat(output)
    if selection := expected.selection:
        indices = value.long().view(selection.indices.shape)
        if reason := _bad_indices(indices, selection):
            return lambda: Comparison(None, math.inf, f"{expected.name} {reason}")
        value = flat(selection.values.gather(selection.dim, indices))
    found = errors.begin_measuring(value, expected.truth, expected.yardstick)
    return lambda: _weigh(found(), value, expected)


def _weigh(found: errors.Errors, value: torch.Tensor, expected: Expected) -> Comparison:
    yardstick, reason = expected.yardstick, ""
    if found.excess > expected.largest_limit:
        reason = _where(value, expected)
    elif found.rms > expected.rms_limit:
        reason = (
            f"{expected.name} is too imprecise: its RMS error is {found.rms:.3g} against a limit of "
            f"{expected.rms_limit:.3g} (the reference's own is {expected.own.rms:.3g})"
        )
    elif found.counted >= MIN_FOR_MEDIAN and 2 * found.over_limit > found.counted:
        reason = (
            f"{expected.name} is wrong in its small values: {found.over_limit / found.counted:.0%} of its elements "
            f"have a relative error above {yardstick.relative_limit:.3g}, the limit for the median"
        )
    if not math.isfinite(found.largest + found.rms):
        return Comparison(None, math.inf, reason)
    error = OutputError(
        output=expected.name,
        largest=found.largest,
        largest_limit=expected.largest_limit,
        relative_floor=yardstick.floor,
        rms=found.rms,
        rms_limit=_finite(expected.rms_limit),
        median_relative_limit=_finite(yardstick.relative_limit),
    )
    shares = (found.excess / max(expected.largest_limit, 1e-300), found.rms / max(expected.rms_limit, 1e-300))
    return Comparison(error, math.inf if reason else max(shares), reason)


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _median_relative(value: torch.Tensor, truth: torch.Tensor, negligible: float) -> float:
    def among(part: slice | torch.Tensor) -> torch.Tensor:
        error, size = errors.distance(value[part], truth[part])
        counted = size > negligible
        return error[counted] / size[counted]

    sampled = value.numel() > MEDIAN_SAMPLE
    relative = among(torch.randint(value.numel(), (MEDIAN_SAMPLE,), device=value.device) if sampled else slice(None))
    if sampled and relative.numel() < MIN_FOR_MEDIAN:  # Nearly all are zero, and the comparison will find the rest.
        relative = torch.cat(list(map(among, errors.chunks(value))))
    return float(relative.median()) if relative.numel() else 0


def _bad_indices(indices: torch.Tensor, selection: Selection) -> str:
    count = selection.values.shape[selection.dim]
    if (outside := indices[(indices < 0) | (indices >= count)]).numel():
        return f"holds the index {int(outside[0])}, outside 0 to {count - 1}"
    if (repeated := (indices.sort(selection.dim).values.diff(dim=selection.dim) == 0).nonzero()).numel():
        return f"picks one index twice, near {repeated[0].tolist()}"
    return ""


def _where(value: torch.Tensor, expected: Expected) -> str:
    """The worst element, and the extent of the bad ones: a tail, a row or everything."""
    count, first, last, worst, worst_excess = 0, 0, 0, 0, -math.inf
    for part in errors.chunks(value):
        error, size = errors.distance(value[part], expected.truth[part])
        excess = torch.sub(error, size, alpha=expected.yardstick.floor)
        if (bad := (excess > expected.largest_limit).nonzero()).numel():
            first, last = first if count else part.start + int(bad[0]), part.start + int(bad[-1])
            count += bad.numel()
        if float(excess.max()) > worst_excess:
            worst, worst_excess = part.start + int(excess.argmax()), float(excess.max())

    def at(index: int) -> list[int]:
        return [index // math.prod(expected.shape[axis + 1 :]) % size for axis, size in enumerate(expected.shape)]

    got, wanted = float(value[worst]), float(expected.truth[worst])
    limit = expected.largest_limit + expected.yardstick.floor * abs(wanted)
    return (
        f"{expected.name}{at(worst) or ''} {'picks the value' if expected.selection else 'is'} {got:.7g}, "
        f"expected {wanted:.7g}: an error of {abs(got - wanted):.3g} against a limit of {limit:.3g}; "
        f"{count} of {value.numel()} elements are off, from {at(first)} to {at(last)}"
        + ("; a NaN may be an element that was never written, or a read out of bounds" if math.isnan(got) else "")
    )
