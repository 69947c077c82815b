"""Fills the prompt templates. What never changes within a search comes first, for providers' caches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jinja2

from archive.records import Entry
from kernelgrove import Problem
from kernelgrove.kernel import Language
from kernelgrove.text import fenced
from kernelgrove.verdict import BASELINES
from search_service.units import duration
from workers.jobs import Vetted

MAX_INCLUDED_CHARACTERS = 20_000


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
)
_TEMPLATES.filters.update(fenced=fenced, duration=duration, oneline=lambda text: " ".join(text.split()))


@dataclass(frozen=True)
class Setting:
    """What every prompt of a search says."""

    problem: Problem
    vetted: Vetted
    languages: Sequence[Language]
    baseline_ms: Mapping[str, float]


@dataclass(frozen=True)
class Attempt:
    """An earlier reply: its idea in its own words, and what came of it."""

    idea: str
    fault: str | None
    entry: Entry | None


def mutation(
    setting: Setting,
    parent: Entry | None,
    inspirations: Sequence[Entry],
    attempts: Sequence[Attempt],
    direction: str,
    language: Language,
) -> str:
    return _render(
        "mutate",
        setting,
        parent=parent,
        inspirations=inspirations,
        attempts=attempts,
        direction=direction,
        language=language,
    )


def repair(setting: Setting, parent: Entry | None, fault: str | None, reply: str) -> str:
    """Of the failed kernel `parent`; or, given a `fault`, of a reply that held no kernel."""
    return _render("repair", setting, parent=parent, fault=fault, reply=reply)


def _render(name: str, setting: Setting, **values: object) -> str:
    modules = {
        name: content.decode(errors="replace")
        for name, content in setting.problem.includes.items()
        if name.endswith(".py")
    }
    return _TEMPLATES.get_template(f"{name}.md.jinja").render(
        **vars(setting),
        **values,
        modules=modules if sum(map(len, modules.values())) <= MAX_INCLUDED_CHARACTERS else {},
        labels=BASELINES,
    )
