import json
import math
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernelgrove import InputError, Verdict
from search_service.bench import chart, scores, suite
from search_service.bench.scores import Score
from tests.commands.running import document, run
from tests.judging import CPP_KERNEL, kernel, problem_text
from tests.scripted import in_block

SLOW = problem_text("for _ in range(200):\n    x = x * 1\nreturn 2 * x + 1", "torch.randn(rows, 64)", top="rows = 8")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def test_a_folder_is_searched_round_by_round_and_its_winners_confirmed_again():
    write({"all/2_a<b>.py": "import torch", "all/10_slow.py": SLOW, "rivals/10_slow.plain.py": kernel()})
    common = ["bench", "all", "--set", "10_slow.rows=32", "--baselines", "eager", "--out", "out"]
    arguments = [*common, "--model", "relay:relay", "--no-wait", "--max-replies", 1, "--without", "all"]
    arguments += ["--rivals", "rivals"]
    waiting = document(*arguments)
    assert [(one["state"], one["over_eager"]) for one in waiting["problems"]] == [("refused", 1), ("waiting", 1)]

    (prompt,) = Path("relay").rglob("*.prompt.md")
    assert "rows = 32" in prompt.read_text()
    prompt.with_name(prompt.name.replace(".prompt.", ".reply.")).write_text(in_block(CPP_KERNEL))
    board = document(*arguments)
    slow, means = board["problems"][1], board["means"]["all"]
    assert (slow["state"], slow["verdict"]["confirmed"], board["replies"]) == ("finished", True, 1)
    assert set(slow["over_rivals"]) == {"first round", "rival plain"}
    assert (means["over_eager"], means["fast_p"]["0"]) == (pytest.approx(math.sqrt(slow["over_eager"])), 0.5)
    assert "search with model-written mutations" in Path("out/kernels/10_slow.py").read_text().splitlines()[0]
    assert json.loads(Path("out/bench.json").read_text()) == board
    assert "2_a<b>" in "".join(ElementTree.parse("out/bench.svg").getroot().itertext())

    again = run(*arguments)
    assert (again.stderr, "2_a<b> scores as eager: refused" in again.stdout) == ("", True)
    assert f"{slow['over_eager']:.2f}×" in again.stdout

    shutil.copy("all/10_slow.py", "all/11_other.py")
    checked = document(*common, "--only", "1?_*", "--kernels", "out/kernels", status=1)["problems"]
    assert [(one["state"], one["search"]) for one in checked] == [("finished", None), ("failed", None)]
    assert checked[0]["verdict"]["time_ms"] != slow["verdict"]["time_ms"]


SHORTAGE = """
import contextlib, os, pathlib

def allocate():
    cache = pathlib.Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR", ""))
    for number in range(4 if cache.name == "inductor" else 0):  # Eager and its control, twice each.
        with contextlib.suppress(FileExistsError):
            (cache / f"failure {number}").mkdir()
            raise torch.OutOfMemoryError("CUDA out of memory")
"""


def test_a_baseline_that_lacked_memory_is_tried_again_by_the_judge_and_then_alone():
    write({"all/a.py": problem_text("allocate()\nreturn 2 * x + 1", top=SHORTAGE), "kernels/a.py": kernel()})
    done = run("bench", "all", "--kernels", "kernels", "--baselines", "eager", "--jobs", 2, "--json")
    assert "a lacked memory, and runs again alone" in done.stderr
    assert list(json.loads(done.stdout)["problems"][0]["verdict"]["baseline_ms"]) == ["eager"]


def test_a_kernel_that_was_not_timed_beside_eager_has_no_score():
    verdict = Verdict(status="correct", time_ms=1, baseline_ms={"compile": 4}, notes=("`eager` failed",))
    score = Score(problem="one", state="finished").with_verdict(verdict)
    assert (score.state, score.reason, score.over_fastest) == ("failed", "correct: `eager` failed", 1)


def scored(time_ms, share=1.0, floor_ms=0.1):
    baseline_ms = {"eager": 8, "compile": 4, "autotune": 2}
    verdict = Verdict(status="correct", time_ms=time_ms, baseline_ms=baseline_ms, custom_share=share, floor_ms=floor_ms)
    return Score(problem="one", state="finished").with_verdict(verdict)


def test_a_failure_scores_as_eager_and_means_come_with_and_without_borrowed_code():
    failed = Score(problem="failed", state="failed").as_eager({"eager": 8, "compile": 2})
    means = scores.board([scored(0.5), scored(0.25, share=0.4), scored(1, floor_ms=9), failed]).means
    assert means["all"].over_compile == pytest.approx((4 * 8 * 2 * 0.25) ** (1 / 4))
    assert means["own_code"].over_eager == pytest.approx((16 * 8 * 1) ** (1 / 3))
    assert means["no_shortcuts"].over_eager == pytest.approx((16 * 32 * 1) ** (1 / 3))
    assert means["all"].fast_p == {"0": 0.75, "1": 0.75, "1.5": 0.75, "2": 0.75}


@given(st.lists(st.floats(1e-3, 1e3), max_size=5))
def test_every_bar_lies_within_the_chart(times):
    root = ElementTree.fromstring(chart.svg(scores.board([scored(time_ms) for time_ms in times])))
    for bar in root.iterfind(".//{*}rect[@x]"):
        assert 0 <= float(bar.get("x")) <= float(bar.get("x")) + float(bar.get("width")) <= float(root.get("width"))


def test_only_problems_are_taken_and_a_size_that_none_has_is_refused():
    write(dict.fromkeys(["all/a.py", "all/a.1.py", "all/b.2.py", "all/_helper.py", "all/._a.py", "more/a.py"], SLOW))
    assert list(suite.problems([Path("all")], [], [])) == ["a", "b.2"]
    for folders, patterns, sizes, message in [
        (["all"], [], ["c.rows=2"], "cannot set 'c.rows'"),
        (["all"], ["c*"], [], "has no problem file c"),
        (["all", "more"], [], [], "both called a"),
        (["all/a.py"], [], [], "is not a folder"),
    ]:
        with pytest.raises(InputError, match=message):
            suite.problems(list(map(Path, folders)), patterns, sizes)
