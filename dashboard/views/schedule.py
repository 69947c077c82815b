import functools
import itertools
from collections.abc import Sequence

import streamlit as st

from dashboard import charts, forms, markup, visitor
from dashboard.views import nightlies
from kernelgrove import InputError
from kernelgrove.nightly import Firing, Pin, ReportFormat, Schedule
from kernelgrove.requests import PinRequest, PlanRequest
from kernelgrove.search import ACTIVE

HISTORY = 90
REPORTS: dict[ReportFormat, tuple[str, str]] = {"markdown": ("Markdown", "md"), "junit": ("JUnit XML", "xml")}


def show() -> None:
    if not (name := st.query_params.get("name")):
        raise InputError("this address names no schedule")
    client = visitor.client()
    # The page stops renewing once its firing has ended, so nothing on it may be older than that firing's state.
    firings = list(itertools.islice(client.firings(name), HISTORY))
    schedule = client.schedule(name)
    allowed = visitor.may_change(schedule.submitter)
    with st.container(horizontal=True, vertical_alignment="center"):
        when = f"next at {markup.moment(schedule.next_due)}" if schedule.next_due else "fires only when asked"
        markup.heading(schedule.name, f"{when} · by {schedule.submitter}")
        visitor.act("Fire now", "fire", allowed, lambda: visitor.go("schedule", name=name, firing=client.fire(name).id))
        switch = functools.partial(client.change_schedule, name, PlanRequest(enabled=not schedule.enabled))
        visitor.act("Disable" if schedule.enabled else "Enable", "switch", allowed, switch)
    if firings:
        wanted = st.query_params.get("firing") or firings[0].id
        first = next((firing for firing in firings if firing.id == wanted), None) or client.firing(wanted)
        (_follow if first.state in ACTIVE else _firing)(first, allowed)
    else:
        markup.notice("It has not fired yet.")
    _pins(schedule, firings, allowed)
    if firings:
        markup.section("Firings")
    rows = [
        (markup.link(markup.moment(f.created), "schedule", name=name, firing=f.id), nightlies.conditions(f), _call(f))
        for f in firings
    ]
    markup.table(("Begun", "Found", "Webhook"), rows)
    if allowed:
        _manage(schedule)


@visitor.live
def _follow(before: Firing, allowed: bool) -> None:
    if (firing := visitor.client().firing(before.id)).state not in ACTIVE:
        st.rerun()
    _firing(firing, allowed)


def _firing(firing: Firing, allowed: bool) -> None:
    client = visitor.client()
    with st.container(horizontal=True, vertical_alignment="center"):
        markup.section(f"Firing of {markup.moment(firing.created)}", markup.badge(firing.state), firing.reason)
        if firing.state in ACTIVE:
            visitor.act("Cancel", "cancel", allowed, lambda: client.cancel_firing(firing.id))
        for kind, (label, suffix) in REPORTS.items():
            report = functools.partial(client.firing_report, firing.id, kind)
            st.download_button(label, report, f"firing-{firing.id}.{suffix}", on_click="ignore")
    nightlies.findings(((firing, finding) for finding in firing.findings), "Nothing has been checked.")


def _call(firing: Firing) -> object:
    return None if firing.delivery == "none" else markup.joined(markup.badge(firing.delivery), firing.delivery_fault)


def _pins(schedule: Schedule, firings: Sequence[Firing], allowed: bool) -> None:
    if not schedule.pins:
        markup.notice("It watches nothing yet. Pin a search, or a kernel of your own.")
        return
    labels: dict[str | None, str] = {str(pin.id): f"{pin.problem} on {pin.hardware}" for pin in schedule.pins}
    pin = next((pin for pin in schedule.pins if str(pin.id) == st.query_params.get("pin")), schedule.pins[0])
    markup.section("Champions")
    markup.tabs("schedule", "pin", labels, str(pin.id), name=schedule.name)
    history = [(f.created, one) for f in reversed(firings) for one in f.findings if one.pin == pin.id]
    left, right = st.columns(2, gap="medium")
    with left:
        if timed := [(when, one) for when, one in history if one.time_ms or one.usual_ms]:
            charts.trend(timed)
        else:
            markup.notice("Its trend begins with the first firing that times it.")
    with right:
        last = history[-1][1] if history else None
        _champions(schedule.name, pin, last.challenger if last and not last.promoted else None, allowed)


def _champions(name: str, pin: Pin, challenger: int | None, allowed: bool) -> None:
    client, now = visitor.client(), pin.champions[0]
    rows = [
        (
            markup.joined(str(one.id), one is now and markup.badge("champion")),
            markup.link(one.kernel_id, "kernel", id=one.kernel_id) if one.kernel_id else "own file",
            markup.time(one.time_ms),
            f"{one.cause} by {one.by}",
            markup.moment(one.created),
        )
        for one in pin.champions
    ]
    markup.table(("Number", "Kernel", ">Usual time", "How", "Since"), rows)
    with st.container(horizontal=True):
        st.download_button("Download", lambda: client.champion(now.id).source, f"pin-{pin.id}.py", on_click="ignore")
        visitor.act("Roll back", "back", allowed and len(rows) > 1, lambda: client.set_champion(name, pin.id))
        visitor.act("Accept its speed", "accept", allowed, lambda: client.set_champion(name, pin.id, champion=now.id))
        if challenger and challenger != now.kernel_id:
            promote = functools.partial(client.set_champion, name, pin.id, kernel=challenger)
            visitor.act(f"Promote kernel {challenger}", "promote", allowed, promote)
        visitor.act("Unpin", "unpin", allowed, lambda: client.unpin(name, pin.id))


def _manage(schedule: Schedule) -> None:
    client, name = visitor.client(), schedule.name
    with st.expander("Change the plan"), st.form(f"plan {name}", border=False):
        plan = forms.plan(schedule)
        if st.form_submit_button("Save"):
            with visitor.explaining():
                client.change_schedule(name, PlanRequest.model_validate(plan))
                st.rerun()
    with st.expander("Pin more"), st.form("pin", border=False):
        pinned = nightlies.pinning()
        if st.form_submit_button("Pin"):
            with visitor.explaining():
                client.pin(name, PinRequest(searches=tuple(pinned.searches), kernels=pinned.kernels()))
                st.rerun()
    with st.expander("Remove"):
        st.caption("Its history and its own kernel files go with it. The searches that it made stay.")
        if st.button("Remove this schedule"):
            client.remove_schedule(name)
            visitor.go("nightlies")
