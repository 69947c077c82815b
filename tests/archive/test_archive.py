import os
import sqlite3
import subprocess
import sys
import time

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import func, select, update

from archive import Archive, open_database, tables
from archive.dialogue import Dialogue
from archive.records import Question, Reply
from archive.searches import Lease, find_or_create
from kernelgrove import InputError, Kernel, Verdict
from kernelgrove.search import SearchSpec
from tests.judging import kernel, problem


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return open_database(tmp_path_factory.mktemp("a home 100% é?"))


def new_archive(engine):
    return Archive(engine, find_or_create(engine, problem(), "card", SearchSpec(), fresh=True), "card")


def add(archive, number, parent=None):
    return archive.add(Kernel(source=kernel(f"return x + {number}")), "user", parent)[0].id


def timed(time_ms, memory=0):
    return Verdict(status="correct", time_ms=time_ms, cell=(memory, 0, 0)) if time_ms else Verdict(status="wrong")


def test_the_migrations_give_the_tables_that_the_code_declares(engine):
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_insertion_says_what_happened(engine):
    archive = new_archive(engine)
    verdicts = [timed(2), timed(1), timed(3), timed(9, memory=1), timed(None)]
    placements = [archive.record(add(archive, number), verdict, "screen") for number, verdict in enumerate(verdicts)]
    assert placements == ["new cell", "improved", "not better", "new cell", "failed"]
    assert archive.elite_ms() == {"000": 1, "100": 9}
    assert archive.statuses() == {"correct": 4, "wrong": 1}


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3), st.integers(0, 1)), max_size=12))
def test_each_elite_is_the_fastest_by_its_kernels_latest_verdict(engine, history):
    archive = new_archive(engine)
    ids, latest = [add(archive, number) for number in range(6)], {}
    for number, time_ms, memory in history:
        archive.record(ids[number], timed(time_ms, memory), "confirm" if number in latest else "screen")
        latest[number] = (time_ms, memory)
    cells = [[(time_ms, ids[n]) for n, (time_ms, at) in latest.items() if time_ms and at == cell] for cell in (0, 1)]
    assert [(entry.time_ms, entry.id) for entry in archive.elites()] == sorted(min(cell) for cell in cells if cell)


def test_our_own_failure_removes_no_elite_and_is_tried_again(engine):
    archive = new_archive(engine)
    elite, other = add(archive, 1), add(archive, 2)
    archive.record(elite, timed(1), "screen")
    archive.record(elite, Verdict(status="error"), "confirm")
    archive.record(other, Verdict(status="error"), "screen")
    assert [entry.id for entry in archive.elites()] == [elite]
    assert [entry.id for entry in archive.unjudged()] == [other]


def test_duplicates_are_one_kernel_and_lineage_is_kept(engine):
    archive = new_archive(engine)
    first = add(archive, 1)
    child = add(archive, 2, first)
    entry, new = archive.add(Kernel(source=kernel("return x+2  # again")), "model")
    assert (entry.id, new) == (child, False)
    assert [entry.id for entry in archive.lineage(child)] == [child, first]


def test_a_reply_is_kept_before_it_is_read(engine):
    archive = new_archive(engine)
    prompt = Dialogue(archive).ask(Question(kind="mutate", parent_id=None, text="'; DROP TABLE prompts; --"))
    Dialogue(archive).answer(
        prompt, Reply(model="m", text="hello", input_tokens=3, output_tokens=4, estimated=False, cost=0.5)
    )
    dialogue = Dialogue(Archive(engine, archive.search_id, "card"))
    (found,) = dialogue.unsettled()
    assert (found.text, found.reply) == ("'; DROP TABLE prompts; --", "hello")
    assert dialogue.settle(found, Kernel(source=kernel())).kernel_id == archive.unjudged()[0].id
    use = dialogue.use()
    assert (use.replies, use.usable, use.correct, use.tokens, use.cost, dialogue.unsettled()) == (1, 1, 0, 7, 0.5, [])


def test_what_resumes_a_search(engine):
    def find(text="return x", hardware="card", seed=0, fresh=False, evals=5):
        return find_or_create(engine, problem(text), hardware, SearchSpec(seed=seed, budget={"evals": evals}), fresh)

    first = find()
    assert find(evals=9) == first
    assert len({first, find("return -x"), find(hardware="other"), find(seed=2**70), newest := find(fresh=True)}) == 5
    assert find() == newest


def test_a_search_has_one_owner_until_it_dies_or_its_lease_ends(engine):
    search = new_archive(engine).search_id
    first, second, third = (Lease(engine, search) for _ in range(3))
    assert first.take(SearchSpec()) is None
    assert "process" in second.take(SearchSpec())

    def edit(**values):
        with engine.begin() as db:
            db.execute(update(tables.searches).filter_by(id=search).values(values))

    edit(lease_ends=time.time() - 1)
    assert second.take(SearchSpec()) is None
    assert (first.renew(), second.renew()) == (False, True)
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        pass
    edit(owner=func.replace(tables.searches.c.owner, f" {os.getpid()} ", f" {dead.pid} "))
    assert third.take(SearchSpec()) is None
    third.release("finished", "done")
    with engine.connect() as db:
        assert db.execute(select(tables.searches.c["state", "owner"]).filter_by(id=search)).one() == ("finished", None)


def test_a_damaged_or_newer_archive_is_refused_and_left_alone(tmp_path):
    open_database(tmp_path).dispose()
    with sqlite3.connect(tmp_path / "archive.sqlite") as db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    db.close()
    with pytest.raises(InputError, match="newer Kernelgrove"):
        open_database(tmp_path)
    (other := tmp_path / "other").mkdir()
    (other / "archive.sqlite").write_text("not a database" * 100)
    with pytest.raises(InputError, match="cannot open the archive"):
        open_database(other)
    assert (other / "archive.sqlite").read_text() == "not a database" * 100
