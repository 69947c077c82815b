import itertools
from typing import get_args

import streamlit as st

from dashboard import markup, visitor
from kernelgrove import SearchSummary
from kernelgrove.search import ACTIVE, Lane, ModelUse, State

PAGE = 50
HEADINGS = ("Problem", "State", "Hardware class", ">Best time", ">Speed-up", ">Evaluations", ">Device time", ">Model")


def show() -> None:
    markup.heading("Searches")
    state = next((state for state in get_args(State) if state == st.query_params.get("state")), None)
    markup.tabs("", "state", {None: "all", **{name: name for name in get_args(State)}}, state)
    page = st.query_params.get("page", "")
    _listing(state, int(page) if page.isdecimal() and len(page) < 4 else 0)


@visitor.live
def _listing(state: State | None, page: int) -> None:
    found = list(itertools.islice(visitor.client().searches(state), page * PAGE, (page + 1) * PAGE + 1))
    for search in found:
        if search.state in (*ACTIVE, "paused") and visitor.may_change(search.submitter):
            with st.container(horizontal=True, vertical_alignment="center"):
                markup.section(markup.link(search.problem, "search", id=search.id), search.id, search.reason)
                controls(search)
    rows = [
        (
            markup.link(search.problem, "search", id=search.id, hardware=lane.hardware, shape=lane.shape or None),
            markup.badge(lane.state),
            lane.name,
            best_time(lane),
            speedup(lane),
            f"{lane.evaluations:,} of {search.budget.evals:,}",
            markup.span(lane.device_seconds),
            spend(search.model) if lane is search.lanes[0] else None,
            search.submitter or "optimize",
            markup.moment(search.created),
        )
        for search in found[:PAGE]
        for lane in search.lanes
    ]
    start = markup.joined("No searches yet.", markup.link("Start one", "submit"), "or run kernelgrove optimize.")
    markup.table((*HEADINGS, "By", "Begun"), rows, f"No search is {state}." if state else start)
    if rows:
        st.caption("Speed-ups are over the fastest baseline. A figure with ≈ is a screening's, and not yet confirmed.")
    if page or len(found) > PAGE:
        pages = range(max(page - 1, 0), page + 1 + (len(found) > PAGE))
        markup.tabs("", "page", {str(number): f"page {number + 1}" for number in pages}, str(page), state=state)


def controls(search: SearchSummary) -> None:
    client, allowed = visitor.client(), visitor.may_change(search.submitter)
    if search.state in ACTIVE:
        visitor.act("Pause", f"pause {search.id}", allowed, lambda: client.pause(search.id))
    elif search.state != "finished":
        visitor.act("Resume", f"resume {search.id}", allowed, lambda: client.resume(search.id))
    if search.state in (*ACTIVE, "paused"):
        visitor.act("Cancel", f"cancel {search.id}", allowed, lambda: client.cancel(search.id))


def best_time(lane: Lane) -> str | None:
    """A link, since the confirmed kernel need not be an elite: a sibling may have screened a little faster."""
    if lane.best and lane.state not in ACTIVE:
        return markup.link(markup.time(lane.best.time_ms), "kernel", id=lane.best.kernel_id)
    return f"≈ {markup.time(lane.leader_ms)}" if lane.leader_ms else None


def speedup(lane: Lane) -> str | None:
    if lane.best and lane.state not in ACTIVE:
        return markup.times(min(lane.best.speedup.values(), default=None))
    if lane.leader_ms and lane.baseline_ms:
        return f"≈ {markup.times(min(lane.baseline_ms.values()) / lane.leader_ms)}"
    return None


def spend(use: ModelUse) -> str | None:
    cost = f", cost {use.cost:,.2f}" if use.cost is not None else ""
    return f"{'≈ ' * use.tokens_estimated}{use.tokens:,} tokens{cost}" if use.tokens else None
