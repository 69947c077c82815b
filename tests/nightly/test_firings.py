"""Firings with real kernels. A slowdown is planted by an upgrade of the compiler, which dislikes one kernel."""

import base64
import contextlib
import hashlib
import hmac
import http.server
import json
import shlex
import signal
import sqlite3
import subprocess
import threading
import time
from xml.etree import ElementTree

import pytest
import yaml

from archive import open_database, pins
from kernelgrove import ServiceError
from kernelgrove.requests import OwnKernel, PinRequest, PlanRequest, ScheduleRequest
from search_service.nightly import succession
from tests import services
from tests.judging import CPP_KERNEL, ROOT, changed
from tests.scripted import in_block, scripted_server
from tests.service.searching import SLOW, request
from tests.services import until

SECRET = b"a made-up secret"
SOUND = changed(CPP_KERNEL, 'TUNE = {"UNROLL": [1, 2, 4]}\n', "")
LOOP = "    for (long i = 0; i < count; i += UNROLL)"
FRAGILE = changed(
    SOUND, LOOP, f"#ifdef UPGRADED\n    for (volatile int k = 0; k < 6000000; k = k + 1);\n#endif\n{LOOP}"
)
BRITTLE = changed(SOUND, LOOP, f"#ifdef UPGRADED\n#error no longer supported\n#endif\n{LOOP}")
UPGRADED = """#!/bin/sh
[ "$1" = --version ] && echo "g++ 99" && exit
exec g++ -DUPGRADED "$@"
"""
CALM = {"threshold": 3, "margin": 1}
"""Far beyond the noise of a host that runs other tests, and far below what is planted."""
NO_RULES = {"disable": "rules"}
"""What a rule makes of the model's kernel is as fast, and would win by chance."""


@pytest.fixture
def upgraded(tmp_path):
    """Beside the system's own programs, as far as the sandbox can tell."""
    (folder := tmp_path / "tools" / "bin").mkdir(parents=True)
    (folder / "g++-99").write_text(UPGRADED)
    (folder / "g++-99").chmod(0o755)
    return {"CXX": str(folder / "g++-99")}


@contextlib.contextmanager
def receiver(*statuses):
    calls = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(statuses[min(len(calls), len(statuses)) - 1])
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/a-secret-path", calls
        server.shutdown()


def test_a_planted_slowdown_is_detected_recovered_reported_and_rolled_back(tmp_path, upgraded):
    with services.Coordinator(tmp_path) as before:
        client = before.client
        search = client.wait(client.submit(request(evals=2, kernels=(FRAGILE,))).id)
        plan = {"cron": "0 3 1 1 *", "budget": {"evals": 5, "replies": 1}, **CALM}
        client.create_schedule(ScheduleRequest(name="nightly", searches=[search.id], **plan))
    assert search.best.source == FRAGILE
    with sqlite3.connect(before.home / "archive.sqlite") as db:
        db.execute("UPDATE schedules SET next_due = ?", [due := time.time() - 800 * 86_400])

    with receiver(500, 204) as (url, calls), scripted_server(in_block(SOUND)) as model:
        hook = {
            "webhooks__default__url": url,
            "webhooks__default__secret": f"whsec_{base64.b64encode(SECRET).decode()}",
        }
        with services.Coordinator(tmp_path, upgraded, model="m", base_url=model.url, **hook, **NO_RULES) as after:
            client = after.client
            until(lambda: [one for f in client.firings("nightly") for one in f.findings if one.search], "the search")
            after.stop(signal.SIGKILL)
            after.start()
            until(lambda: next(client.firings("nightly")).delivery == "sent", "the webhook")
            (firing,) = client.firings("nightly")
            (found,), (pin,) = firing.findings, client.schedule("nightly").pins
            assert (firing.due, found.condition, len(found.verdicts)) == (due, "slower", 3)
            assert (found.recovered, found.promoted, len(list(client.searches()))) == (True, True, 2)
            assert [change.rpartition(" → ")[2] for change in found.changes] == ["g++ 99"]
            assert [client.champion(one.id).source for one in pin.champions] == [SOUND, FRAGILE]
            assert "recovers the loss, and was promoted" in client.firing_report(firing.id)

            client.set_champion("nightly", pin.id)
            (restored,) = pins.load(open_database(after.home), 1)
            assert (restored.champion.source, restored.champion.usual) == (FRAGILE, ())
            assert succession.no_challenger(restored, restored.champion_id, client.search(found.search)).endswith(
                "has left"
            )
            (pin,) = client.set_champion("nightly", pin.id, kernel=found.challenger).pins
            assert [one.cause for one in pin.champions] == ["promoted", "restored", "promoted", "pinned"]
    assert (len(calls), calls[0][1] == calls[1][1], "a-secret-path" in after.log.read_text()) == (2, True, False)
    headers, body = calls[1]
    signed = hmac.new(SECRET, f"{firing.id}.{headers['webhook-timestamp']}.".encode() + body, hashlib.sha256)
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(signed.digest()).decode()}"
    assert json.loads(body)["text"].startswith("Kernelgrove, nightly: 1 slower, 1 recovered, 1 promoted\n• problem on")


def test_regress_needs_no_server_and_a_model_mends_what_no_longer_compiles(tmp_path, upgraded):
    (tmp_path / "my_module.py").write_text(SLOW.replace("\n", "\r\n"), encoding="utf-16")
    (tmp_path / "my_kernel.py").write_text(BRITTLE)
    workflow = yaml.safe_load((ROOT / "deploy" / "github-actions.yml").read_text())
    _, *example = shlex.split(workflow["jobs"]["regress"]["steps"][1]["run"])

    def regress(*options, **variables):
        command = [*services.COMMAND, *example, "--home", "home", "--baselines", "eager", "--threshold", "3", *options]
        variables = services.environment(device="cpu", **NO_RULES) | variables
        return subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True)

    done = regress("--evals", "0")
    assert (done.returncode, "1 steady" in done.stdout) == (0, True), done.stderr
    with scripted_server(in_block(SOUND)) as model:
        options = ["--model", "m", "--base-url", model.url, "--max-replies", "1", "--evals", "3", "--out", "better"]
        done = regress(*options, "--json", **upgraded)
    (found,) = json.loads(done.stdout)["findings"]
    assert (done.returncode, found["condition"], found["recovered"], found["promoted"]) == (1, "broken", True, False)
    assert "no longer supported" in model.prompts[0]
    assert [path.read_text() for path in (tmp_path / "better").iterdir()] == [SOUND]
    assert "compile_error in 3 of 3" in ElementTree.parse(tmp_path / "reports/junit.xml").find(".//failure").get(
        "message"
    )
    assert "g++ 99" in (tmp_path / "reports/report.md").read_text()


@pytest.fixture(scope="module")
def idle(tmp_path_factory, postgres):
    """It has no worker."""
    folder = tmp_path_factory.mktemp("idle")
    with (
        services.Redis(folder) as broker,
        services.Coordinator(folder, broker=broker.url, database=postgres.new_database()) as coordinator,
    ):
        yield coordinator


def test_the_commands_manage_a_schedule_and_a_class_with_no_worker_is_no_pass(idle, tmp_path):
    def command(*arguments):
        variables = services.environment(url=idle.url, token=services.TOKEN)
        done = subprocess.run([*services.COMMAND, *arguments], env=variables, cwd=tmp_path, capture_output=True)
        return done.returncode, (done.stdout + done.stderr).decode()

    (tmp_path / "[red]p.py").write_text(SLOW)
    (tmp_path / "k.py").write_text(SOUND)
    own = ["--problem", "[red]p.py", "--kernel", "k.py", "--hardware", "nvidia"]
    assert command("schedule", "create", "mine", "--cron", "@daily", "--evals", "7", *own)[0] == 0
    changed = json.loads(command("schedule", "change", "mine", "--minutes", "3", "--disable", "--json")[1])
    assert (changed["next_due"], changed["budget"]["evals"], changed["budget"]["minutes"]) == (None, 7, 3)
    status, said = command("regress", "--schedule", "mine", "--wait-minutes", "0")
    assert (status, "no worker takes work for the hardware class nvidia" in said) == (2, True)
    said = command("schedule", "show", "mine", "--out", "champions")[1]
    assert ("[red]p" in said, "1 no worker" in said) == (True, True)
    assert [path.read_text() for path in (tmp_path / "champions").iterdir()] == [SOUND]
    assert "no earlier champion" in command("schedule", "rollback", "mine", str(changed["pins"][0]["id"]))[1]
    waiting = idle.client.fire("mine")
    assert (idle.client.cancel_firing(waiting.id).state, idle.client.fire("mine").state) == ("cancelled", "queued")
    assert (command("schedule", "remove", "mine")[0], "No schedules" in command("schedule", "list")[1]) == (0, True)


def test_regress_keeps_one_schedule_for_a_file_that_changes(idle, tmp_path):
    (tmp_path / "p.py").write_text(SLOW)
    command = [*services.COMMAND, "regress", "--problem", "p.py", "--kernel", "k.py", "--wait-minutes", "0"]
    for source in (SOUND, FRAGILE, FRAGILE):
        (tmp_path / "k.py").write_text(source)
        subprocess.run(command, env=services.environment(url=idle.url, token=services.TOKEN), cwd=tmp_path)
    (schedule,) = idle.client.schedules()
    assert [idle.client.champion(one.id).source for one in schedule.pins[0].champions] == [FRAGILE, SOUND]
    assert idle.client.remove_schedule(schedule.name).pins[0].hardware == "cpu"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cron": "every night"}, "five fields"),
        ({"webhook": "http://127.0.0.1/mine"}, "this coordinator has only: none"),
        ({"model": "agent"}, "nobody would answer"),
        ({"budget": {"evals": 10**6}}, "limits.evals"),
        ({"searches": ["nope"]}, "there is no search nope"),
        ({"kernels": [OwnKernel(problem=SLOW, kernel="def (")]}, "kernel: "),
        ({"kernels": [OwnKernel(problem=SLOW, kernel=source) for source in (SOUND, FRAGILE)]}, "has one champion"),
    ],
)
def test_a_bad_schedule_is_refused_whole(idle, fields, message):
    with pytest.raises(ServiceError, match=message):
        idle.client.create_schedule(ScheduleRequest(name="bad", **fields))
    assert "bad" not in [schedule.name for schedule in idle.client.schedules()]


def test_only_its_submitter_or_an_admin_changes_a_schedule(idle):
    ann, bob = (services.Client(idle.url, idle.client.create_token(n, "submitter").token) for n in ("ann", "bob"))
    pin = ann.create_schedule(ScheduleRequest(name="ann", kernels=[OwnKernel(problem=SLOW, kernel=SOUND)])).pins[0].id
    bob.create_schedule(ScheduleRequest(name="bob"))
    firing = ann.fire("ann")
    for change in (
        lambda: bob.change_schedule("ann", PlanRequest()),
        lambda: bob.pin("ann", PinRequest()),
        lambda: bob.unpin("ann", pin),
        lambda: bob.unpin("bob", pin),
        lambda: bob.set_champion("bob", pin),
        lambda: bob.fire("ann"),
        lambda: bob.cancel_firing(firing.id),
        lambda: bob.remove_schedule("ann"),
    ):
        with pytest.raises(ServiceError, match=r"only its submitter|has no pin"):
            change()
    assert [idle.client.remove_schedule(name).submitter for name in ("ann", "bob")] == ["ann", "bob"]
