"""Fields that several forms have. One whose options can change needs a key, or the change clears it."""

from collections.abc import Sequence
from typing import Any

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from dashboard import visitor
from kernelgrove import Budget, InputError, Problem
from kernelgrove.nightly import Plan
from kernelgrove.problem import parse_sizes
from kernelgrove.requests import OwnKernel
from kernelgrove.text import decode_text

DEFAULT_MODEL = "the coordinator's default"
PROMOTIONS = {"better": "whenever one is faster", "regressed": "only after a regression", "never": "never"}


def text_of(file: UploadedFile, what: str) -> str:
    return decode_text(file.getvalue(), f"{what} {file.name}")


def sized(source: str, sizes: str) -> str:
    return Problem.sized(source, parse_sizes([line for line in sizes.splitlines() if line.strip()]), "problem")


def sizes(title: str = "Sizes to replace, one on each line") -> str:
    return st.text_area(title, placeholder="tokens=256", height=68)


def hardware() -> list[str]:
    known = sorted({worker.hardware.name for worker in visitor.client().workers()})
    hint = "Each class of GPU, or else of CPU"
    return st.multiselect("Hardware classes", known, key="classes", placeholder=hint, accept_new_options=True)


def model(chosen: str | None = None) -> str | None:
    names = list(dict.fromkeys([DEFAULT_MODEL, *visitor.client().models(), "none", *filter(None, [chosen])]))
    name = st.selectbox("Model", names, names.index(chosen or DEFAULT_MODEL))
    return None if name == DEFAULT_MODEL else name


def budget(now: Budget | None, least: int = 1) -> dict[str, Any]:
    """What is left empty is left out."""
    evals, minutes, replies, cost = st.columns(4)
    old = dict(now or {})
    given = {
        "evals": evals.number_input("Evaluations", least, value=old.get("evals"), placeholder="default"),
        "minutes": minutes.number_input(
            "Minutes", 0.0, value=float(now.minutes) if now else None, placeholder="default"
        ),
        "replies": replies.number_input("Replies", 0, value=old.get("replies"), placeholder="no limit"),
        "cost": cost.number_input("Cost", 0.0, value=old.get("cost"), placeholder="no limit"),
    }
    return {name: value for name, value in given.items() if value is not None}


def plan(now: Plan) -> dict[str, Any]:
    cron, zone, promote, chosen = st.columns(4)
    given: dict[str, Any] = {
        "cron": cron.text_input("Cron expression", now.cron, placeholder="only when asked") or None,
        "time_zone": zone.text_input("Time zone", now.time_zone).strip(),
        "promote": promote.selectbox(
            "Promote a kernel", PROMOTIONS, [*PROMOTIONS].index(now.promote), PROMOTIONS.__getitem__
        ),
    }
    with chosen:
        given["model"] = model(now.model)
    return given | {"budget": {"replies": None, "cost": None} | budget(now.budget, 0)}


class Pinning:
    """Searches, and a kernel of the visitor's own."""

    def __init__(self, searches: Sequence[tuple[str, str]]) -> None:
        labels = {search_id: f"{problem} ({search_id})" for search_id, problem in searches}
        self.searches = st.multiselect(
            "Searches to watch", labels, key="watched", format_func=lambda key: labels.get(key, key)
        )
        problem, kernel = st.columns(2)
        self._problem = problem.file_uploader("Or a problem file")
        self._kernel = kernel.file_uploader("and your own kernel for it")
        with problem:
            self._sizes = sizes()
        with kernel:
            self._hardware = hardware()

    def kernels(self) -> tuple[OwnKernel, ...]:
        if not (self._problem and self._kernel):
            if self._problem or self._kernel:
                raise InputError("a kernel of your own needs both files")
            return ()
        own = OwnKernel(
            problem=sized(text_of(self._problem, "problem"), self._sizes),
            name=self._problem.name.removesuffix(".py")[:100] or "problem",
            kernel=text_of(self._kernel, "kernel"),
            hardware=tuple(self._hardware),
        )
        return (own,)
