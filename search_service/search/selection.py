"""Chooses what a prompt builds on."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from archive.records import Entry
from kernelgrove.kernel import Language

GREEDY_SHARE = 0.8
SHARPNESS = 8
"""An elite that is 10% slower than another is chosen about half as often."""
INSPIRATIONS = 2
MAX_INSPIRATION_CHARACTERS = 12_000


@dataclass(frozen=True)
class Plan:
    parent: Entry | None
    inspirations: Sequence[Entry]
    direction: Literal["rewrite", "refine", "explore"]
    language: Language


def choose_parent(elites: Sequence[Entry], rng: random.Random) -> Entry:
    if rng.random() >= GREEDY_SHARE:
        return rng.choice(elites)
    best = min(elite.time_ms for elite in elites)
    return rng.choices(elites, [(best / elite.time_ms) ** SHARPNESS for elite in elites])[0]


def plan(
    elites: Sequence[Entry],
    is_generated: Callable[[Entry], bool],
    languages: Sequence[Language],
    number: int,
    rng: random.Random,
) -> Plan:
    """`elites` is fastest first. Prompts that are not refinements take the languages in turn."""
    language = languages[number % len(languages)]
    if not elites:
        return Plan(None, (), "rewrite", language)
    parent = choose_parent(elites, rng)
    others = [
        elite
        for elite in elites
        if elite.kernel.family != parent.kernel.family
        and elite.kernel.language != "torch"
        and len(elite.kernel.source) <= MAX_INSPIRATION_CHARACTERS
    ]
    # A source's variants may fill several cells. Its fastest says all that they have to say.
    others = sorted(
        {elite.kernel.family: elite for elite in reversed(others)}.values(), key=lambda elite: elite.time_ms
    )
    inspirations = others[:1] + rng.sample(others[1:], min(INSPIRATIONS - 1, len(others[1:])))
    if parent.kernel.language not in languages or is_generated(parent):
        afresh = number < 2 * len(languages) or rng.random() < 0.5
        return Plan(parent, inspirations, "rewrite" if afresh else "explore", language)
    if rng.random() < 0.6:
        return Plan(parent, inspirations, "refine", parent.kernel.language)
    return Plan(parent, inspirations, "explore", language)
