from types import SimpleNamespace

from streamlit.testing.v1 import AppTest

FORM = """
import streamlit as st
from dashboard import forms

with st.form("pin"):
    forms.Pinning(st.session_state["finished"])
    st.form_submit_button()
"""


def test_choices_are_kept_when_a_search_ends_and_a_worker_joins_while_the_form_is_open():
    finished, classes = [("a1", "softmax")], ["cpu"]
    app = AppTest.from_string(FORM, default_timeout=60)
    app.session_state["finished"] = finished
    app.session_state["client"] = SimpleNamespace(
        workers=lambda: [SimpleNamespace(hardware=SimpleNamespace(name=name)) for name in classes]
    )
    searches, hardware = app.run().multiselect
    searches.select("a1")
    hardware.select("cpu")
    finished.insert(0, ("b2", "norm"))
    classes.append("a100")
    app.button[0].click().run()
    assert [(len(field.options), field.value) for field in app.multiselect] == [(2, ["a1"]), (2, ["cpu"])]
