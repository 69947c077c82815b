"""The pages in real Chromium. `DASHBOARD_SCREENSHOTS=DIR` keeps a picture of each, in both themes."""

import os
import re
import signal
import subprocess
import zipfile
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

from archive import open_database, recordings
from kernelgrove import Client
from kernelgrove.requests import ScheduleRequest
from tests import browser, services
from tests.judging import CPP_KERNEL, changed, gone, kernel
from tests.scripted import in_block, scripted_server
from tests.service.searching import MANY, SLOW, request

NAME = "<img src=x> **b** [l](x.y) :red[r] $x$"
WRITTEN = changed(MANY, "import torch", f"import torch  # {NAME}")
CHART = ".vega-embed svg, .vega-embed canvas"
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    """On the home of a search that `optimize` made."""
    folder = tmp_path_factory.mktemp("dashboard")
    (folder / f"{NAME}.py").write_text(SLOW)
    with scripted_server(in_block(kernel(f"raise ValueError({NAME!r})")), in_block(WRITTEN, NAME)) as model:
        options = ["--model", "m", "--base-url", model.url, "--max-replies", "2", "--parallel-prompts", "1"]
        options += ["--evals", "10", "--baselines", "eager", "--without", "rules", "--device", "cpu"]
        variables = services.environment(home=folder / "home")
        subprocess.run([*services.COMMAND, "optimize", f"{NAME}.py", *options], env=variables, cwd=folder, check=True)
    with browser.Dashboard(folder, home=folder / "home", device="cpu", token=services.TOKEN) as server:
        server.client = Client(server.coordinator, services.TOKEN)
        (server.search,) = server.client.searches()
        yield server
    assert "Traceback" not in server.log.read_text()


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as chromium:
        yield chromium


@pytest.fixture(scope="module")
def page(dashboard, chromium):
    page = browser.new_page(chromium)
    page.requested = []
    page.on("request", lambda request: page.requested.append(request.url))
    page.goto(dashboard.link)
    expect(page.get_by_text("Signed in as admin")).to_be_visible()
    return page


def looks_right(page, name, *texts):
    for text in texts:
        expect(page.get_by_text(text).first).to_be_visible()
    assert page.locator("img[src=x], a[href$='x.y'], .katex, [data-testid=stException]").count() == 0
    assert [url for url in page.requested if not re.match(r"http://127.0.0.1:\d+/(?!x$)|data:|blob:", url)] == []
    if folder := os.environ.get("DASHBOARD_SCREENSHOTS"):
        for theme in ("dark", "light"):
            other = page.context.new_page()
            other.emulate_media(color_scheme=theme)
            other.goto(page.url)
            other.wait_for_timeout(4000)
            other.screenshot(path=Path(folder, f"{name}-{theme}.png"))
            other.close()


def link(page, name):
    page.get_by_role("link", name=name).first.click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def unfold(page, name):
    """A list that opens while its expander still moves can lose the click on an option."""
    page.get_by_text(name, exact=True).click()
    page.wait_for_function("document.querySelector('details[open]') && !document.getAnimations().length")


def test_a_search_of_optimize_is_followed_to_its_best_kernel_and_all_text_stays_text(dashboard, page):
    assert "key=" not in page.url
    looks_right(page, "searches", NAME, "10 of 10", "tokens")
    link(page, NAME)
    expect(page.locator(CHART)).to_have_count(1)
    looks_right(page, "search", "From proposed to elite", f"ValueError: {NAME}", "The reply's idea")
    assert page.locator(".kg-grid a").count() == dashboard.search.cells_filled
    assert page.locator(".kg-figures a").get_attribute("href").endswith(f"id={dashboard.search.best.kernel_id}")
    with page.expect_download() as download:
        press(page, "Export")
    assert "fast_img_src_x_b_l_x_y_red_r_x/_kernel0.py" in zipfile.ZipFile(download.value.path()).namelist()
    for axis in ("minutes", "tokens"):
        link(page, axis)
        expect(page.locator(f"[aria-label^=\"X-axis titled '{axis}'\"]")).to_have_count(1)
    link(page, "Surrogate")
    looks_right(page, "surrogate", "Device time saved", "Reliability")
    page.go_back()

    best = dashboard.client.archive(dashboard.search.id)[0]
    page.locator(f".kg-grid a[href$='id={best.id}']").click()
    looks_right(page, "kernel", f"Kernel {best.id}", "Roofline", "Error against tolerance", NAME)
    with page.expect_download() as download:
        press(page, "Download")
    assert download.value.path().read_text() == dashboard.client.kernel(best.id).source
    link(page, "Diff from its parent")
    looks_right(page, "diff", f"+++ kernel {best.id}")
    link(page, "Lineage")
    expect(page.locator("svg .node")).to_have_count(len(dashboard.client.story(best.id).lineage))
    looks_right(page, "lineage", "repair")
    link(page, "Prompt and reply")
    page.reload()
    looks_right(page, "prompt", "You are an expert")
    link(page, "Fleet")
    looks_right(page, "fleet", dashboard.search.hardware, "GB/s")


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (f"search?id={NAME}", f"There is no search {NAME}"),
        ("kernel?id=1e9", "names no kernel"),
        ("schedule", "names no schedule"),
        ("?state=failed&page=-1", "No search is failed"),
    ],
)
def test_a_stale_address_gets_a_sentence(dashboard, page, path, message):
    page.goto(f"{dashboard.url}/{path}")
    looks_right(page, "stale", message)


def test_a_search_is_uploaded_paused_resumed_and_cancelled(dashboard, page):
    page.goto(f"{dashboard.url}/submit")
    looks_right(page, "submit", "def get_inputs")
    page.get_by_text("Paste", exact=True).click()
    expect(page.get_by_label("Source")).to_be_visible()
    press(page, "Start the search")
    looks_right(page, "empty", "Paste or upload a problem first")
    page.get_by_text("Upload", exact=True).click()
    saved = f"rows = 1\n{SLOW}".replace("\n", "\r\n").encode("utf-16")
    page.locator("input[type=file]").set_input_files({"name": "mine.py", "mimeType": "text/plain", "buffer": saved})
    expect(page.get_by_text("def get_inputs")).to_be_visible()
    page.get_by_label("Sizes to replace").fill("rows=7")
    page.get_by_label("Evaluations").fill("9")
    page.get_by_label("Hardware classes").fill("absent")
    page.keyboard.press("Enter")
    page.keyboard.press("Escape")
    press(page, "Start the search")
    looks_right(page, "waiting", "0 of 9", "no worker takes work for the hardware class absent")
    for button, state in (("Pause", "paused"), ("Resume", "waiting"), ("Cancel", "cancelled")):
        press(page, button)
        expect(page.locator("h2 .kg-badge")).to_have_text(state)
    search = next(dashboard.client.searches())
    assert (search.problem, search.state, search.submitter) == ("mine", "cancelled", "admin")


def test_a_schedule_is_made_fired_changed_and_removed(dashboard, page):
    page.goto(f"{dashboard.url}/nightlies")
    looks_right(page, "no-nightlies", "No schedules yet")
    unfold(page, "New schedule")
    page.get_by_label("Name", exact=True).fill("nightly")
    page.get_by_label("Evaluations").fill("0")
    page.get_by_label("Searches to watch").click()
    page.get_by_role("option", name=dashboard.search.id).click()
    page.keyboard.press("Escape")
    page.get_by_label("Cron expression").fill("0 3 * *")
    press(page, "Create")
    looks_right(page, "bad-cron", "give five fields")
    page.get_by_label("Cron expression").fill("0 3 1 1 *")
    press(page, "Create")
    press(page, "Fire now")
    assert len(dashboard.client.schedule("nightly").pins) == 1
    expect(page.locator("h4 .kg-badge")).to_have_text("finished")
    expect(page.locator(CHART)).to_have_count(1)
    looks_right(page, "schedule", f"{NAME} on", "usually")
    with page.expect_download() as download:
        press(page, "JUnit XML")
    assert "<testcase" in download.value.path().read_text()
    press(page, "Disable")
    looks_right(page, "disabled", "fires only when asked")
    link(page, "Nightlies")
    looks_right(page, "nightlies", "Regressions and recoveries")
    link(page, "nightly")
    unfold(page, "Remove")
    press(page, "Remove this schedule")
    expect(page.get_by_text("No schedules yet")).to_be_visible()


def test_a_firing_that_ends_while_its_page_is_drawn_is_shown_whole(dashboard):
    client = Client(dashboard.coordinator, services.TOKEN)
    client.create_schedule(ScheduleRequest(name="racing", searches=(dashboard.search.id,), budget={"evals": 0}))
    ended = client.firing(client.fire("racing").id, wait=True)
    listings = iter([[ended.model_copy(update={"state": "running", "findings": ()})]])
    client.firings = lambda _: next(listings, [ended])
    app = AppTest.from_string("from dashboard.views import schedule\nschedule.show()", default_timeout=60)
    app.session_state["client"], app.session_state["token"], app.query_params["name"] = client, client.me(), "racing"
    app.run()
    client.remove_schedule("racing")
    assert (len(app.exception), len(app.get("vega_lite_chart"))) == (0, 1)


def test_a_visitor_can_do_only_what_their_own_token_allows(dashboard, chromium):
    search = dashboard.client.submit(request(hardware=("absent",), kernels=(CPP_KERNEL,)))
    page = browser.new_page(chromium, "dark")
    page.goto(f"{dashboard.url}/search?id={search.id}")
    for secret, answer in (
        ("wrong", "unknown or revoked"),
        (dashboard.client.create_token("v", "viewer").token, "Course"),
    ):
        page.get_by_label("Token", exact=True).fill(secret)
        assert search.id not in page.inner_text("body")
        press(page, "Sign in")
        expect(page.get_by_text(answer)).to_be_visible()
    expect(page.get_by_role("button", name="Cancel")).to_be_disabled()
    dashboard.client.cancel(search.id)
    expect(page.locator("h2 .kg-badge")).to_have_text("cancelled")
    page.goto(f"{dashboard.url}/submit")
    expect(page.get_by_text("may only view")).to_be_visible()
    press(page, "Sign out")
    expect(page.get_by_label("Token", exact=True)).to_be_visible()
    page.reload()
    expect(page.get_by_label("Token", exact=True)).to_be_visible()


def test_a_recording_is_labelled_and_can_only_be_viewed(dashboard, chromium, tmp_path):
    packed = recordings.pack(open_database(dashboard.log.parent / "home"), dashboard.search.id)
    (file := tmp_path / f"{NAME}.xz").write_bytes(packed)
    with browser.Dashboard(tmp_path, "--recording", file, home=tmp_path / "unused") as shown:
        page = browser.new_page(chromium)
        page.goto(shown.link)
        link(page, NAME)
        expect(page.locator(".kg-grid a")).to_have_count(dashboard.search.cells_filled)
        expect(page.get_by_text(f"This is a recording, {NAME}.xz.")).to_be_visible()
        expect(page.get_by_text("(viewer)")).to_be_visible()
    assert (file.read_bytes(), (tmp_path / "unused").exists()) == (packed, False)


def test_the_home_keeps_to_one_coordinator_which_its_clients_find(dashboard):
    variables = services.environment(home=dashboard.log.parent / "home", token=services.TOKEN)
    assert b"No schedules" in subprocess.check_output([*services.COMMAND, "schedule", "list"], env=variables)
    done = subprocess.run([*services.COMMAND, "serve", "--port", "0"], env=variables, capture_output=True, text=True)
    assert (done.returncode, f"the coordinator at {dashboard.coordinator}" in done.stderr) == (2, True)


def test_a_page_says_that_the_coordinator_is_down_and_goes_on_when_it_is_back(tmp_path, chromium):
    coordinator = services.Coordinator(tmp_path)
    with browser.Dashboard(tmp_path, url=coordinator.url, token=services.TOKEN) as dashboard:
        page = browser.new_page(chromium)
        page.goto(dashboard.link)
        expect(down := page.get_by_text("The coordinator is not answering")).to_be_visible()
        with coordinator:
            expect(page.get_by_text("No searches yet")).to_be_visible()
        expect(down).to_be_visible()
        children = psutil.Process(dashboard.process.pid).children()
        dashboard.stop(signal.SIGKILL)
        assert (len(children), gone(children)) == (1, True)
