"""Refuses a problem on which a verdict would mean nothing, and finds the input variants that it bears."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from kernelgrove import InputError
from kernelgrove.runtime import modules
from kernelgrove.runtime.nesting import Skeleton
from workers import gradients, tensors
from workers.judge import memory, roofline, tolerance
from workers.judge.draws import FAR, Dealer, Draw, InputVariant, Pool, relative_difference
from workers.judge.reference import Reference
from workers.tensors import Block

SELF_AGREEMENT = 0.02
VARIANT_OWN_ERROR = 0.02
OTHER_INPUTS = 4
POOL_SHARE = 0.12
"""Of free memory, for ordinary draws, and as much again for the variants'."""
MAX_POOLED = 24


class Poisoned(Exception):
    """The reference tripped a device-side assertion on this input variant."""


@dataclass(frozen=True)
class Findings:
    pool: Pool
    outputs: Block
    arguments: Skeleton
    result: Skeleton
    work: roofline.Work
    changing_weights: tuple[str, ...]
    trained_weights: tuple[str, ...]
    """Those whose gradient is more than rounding error, so that a change to them must show."""
    not_finite: int
    warnings: tuple[str, ...]

    def bears(self, draw: Draw) -> bool:
        return _bears(draw, self.not_finite)


def vet(reference: Reference, skipped_variants: Sequence[str], memory_share: float) -> Findings:
    with reference.blame("the reference"):
        outputs, result, work = _run_twice(reference)
        dealer = Dealer(reference)
        draw = dealer.deal()
        _require_telling_outputs(reference, draw)
    now = modules.weights(reference.model)
    changing = tuple(
        place.name
        for place in reference.weights.places
        if place.name not in now or not tensors.same_bytes(now[place.name], place.view(reference.weight_bytes))
    )

    size, not_finite = draw.size, sum(expected.not_finite for expected in draw.expected)
    room = POOL_SHARE * memory_share * reference.free_bytes
    capacity = min(int(room / size), MAX_POOLED)
    pool = Pool(dealer, draw, {}, capacity)
    arguments, trained = draw.inputs.skeleton, _trained_weights(reference, draw)
    del draw
    for variant in _candidates(reference, work):
        if variant.label not in skipped_variants and (usable := _usable(dealer, variant, not_finite)):
            pool.variants[variant] = usable if (len(pool.variants) + 1) * size < room else None
            del usable

    warnings = []
    if reference.fixed_inputs:
        warnings.append("get_inputs() always returns the same values, so each call gets a perturbed copy")
    if not dealer.has_truth:
        warnings.append("the reference cannot run in float64, so outputs must match its own to within the floor")
    return Findings(pool, outputs, arguments, result, work, changing, trained, not_finite, tuple(warnings))


def _trained_weights(reference: Reference, draw: Draw) -> tuple[str, ...]:
    sound = {one.name for one in draw.expected if one.own.largest < VARIANT_OWN_ERROR * one.peak}
    names = reference.gradients.weights if reference.gradients else ()
    return tuple(name for name in names if f"output[{gradients.GRADIENTS!r}][{f'self.{name}'!r}]" in sound)


def _run_twice(reference: Reference) -> tuple[Block, Skeleton, roofline.Work]:
    inputs = reference.new_inputs()
    with roofline.Work() as work:
        first = reference.run(inputs)
    if not first.all:
        raise InputError("the reference returns no tensor and changes no input")
    if odd := [name for name, tensor in first.all.items() if tensor.layout != torch.strided]:
        raise InputError(f"the reference's {odd[0]} is sparse; only dense tensors are supported")
    outputs = Block.of(first.returned, keep_strides=False)
    memory.require(reference.inputs.size + outputs.size + 2 * reference.weights.size, reference.free_bytes)
    # An output may be the model's own buffer, which the second run overwrites.
    kept, skeleton = {name: tensor.clone() for name, tensor in first.all.items()}, first.skeleton
    del first
    for name, again in reference.run(inputs).all.items():
        if relative_difference(again, kept[name]) > SELF_AGREEMENT:
            raise InputError(
                f"the reference disagrees with itself: two runs on one input give different values in {name}; "
                "it draws random numbers, or keeps state between calls"
            )
    reference.records_selections = any(tensor.dtype in (torch.int32, torch.int64) for tensor in kept.values())
    return outputs, skeleton, work


def _require_telling_outputs(reference: Reference, draw: Draw) -> None:
    """A kernel that ignores its input has to fail, or any kernel could pass."""

    def passes(outputs: Iterator[torch.Tensor]) -> bool:
        return not any(tolerance.compare(*pair).reason for pair in zip(outputs, draw.expected, strict=True))

    if all(expected.not_finite == expected.truth.numel() for expected in draw.expected):
        raise InputError("the reference's output is nothing but NaN or infinity, or is empty")
    zeros = (
        torch.zeros(
            expected.shape,
            dtype=torch.int64 if expected.selection else expected.truth.dtype,
            device=expected.truth.device,
        )
        for expected in draw.expected
    )
    only_zeros = passes(zeros)
    if all(passes(iter(reference.run(reference.new_inputs()).all.values())) for _ in range(OTHER_INPUTS)):
        what = "is zero" if only_zeros else "is the same"
        raise InputError(f"the output {what} for every input, to within rounding error: any constant kernel would pass")
    if only_zeros and any(expected.peak for expected in draw.expected):
        raise InputError(
            "the tolerance is as large as the output itself, so zeros would pass: the reference is too imprecise"
        )


def _candidates(reference: Reference, work: roofline.Work) -> Iterator[InputVariant]:
    declared, places = reference.declared, reference.inputs.places
    known = {name for place in places for name in (place.name, place.name.partition("[")[0])}
    if unknown := sorted({*declared.fixed_sign, *declared.fixed_scale} - known):
        raise InputError(f"KERNELGROVE names the input {unknown[0]!r}; the inputs are: {', '.join(sorted(known))}")
    # Attention's scores would grow by its square, where the usual fused `exp2(scale * s - peak)` overflows.
    attends = any("attention" in name or "softmax" in name for name in work.operators)
    may_split = torch.float32 in work.matrix and declared.precision != "float16" and not attends
    for place in places:
        if place.size and place.torch_dtype.is_floating_point and place.torch_dtype.itemsize > 1:
            for factor in (-1, 64, 1 / 64, *([FAR] if may_split and place.torch_dtype == torch.float32 else [])):
                fixed = declared.fixed_sign if factor < 0 else declared.fixed_scale
                if not {place.name, place.name.partition("[")[0]} & set(fixed):
                    yield InputVariant(place.name, factor)


def _usable(dealer: Dealer, variant: InputVariant, not_finite: int) -> Draw | None:
    try:
        draw = dealer.deal(variant)
    except InputError as error:
        try:
            dealer.reference.device.synchronize()
        except RuntimeError:
            raise Poisoned(variant.label) from None
        if memory.is_out_of_memory(error):
            raise
        return None
    return draw if _bears(draw, not_finite) else None


def _bears(draw: Draw, not_finite: int) -> bool:
    """Whether the reference itself is sound on this draw. `not_finite` is its count on the problem's own."""
    floats = [expected for expected in draw.expected if expected.truth.is_floating_point()]
    precise = all(expected.own.largest <= VARIANT_OWN_ERROR * expected.peak for expected in floats)
    return precise and sum(expected.not_finite for expected in draw.expected) <= 1.5 * not_finite
