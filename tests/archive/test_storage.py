"""Opening, migrating, copying and restoring a whole archive."""

import lzma
import sqlite3
import subprocess
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, create_engine, select

from archive import open_database, recordings, stories, summaries, tables, tokens
from archive.database import migrations
from kernelgrove import InputError
from tests.archive.storing import add, archives, new_archive, timed
from tests.services import program


def test_the_migrations_give_the_tables_that_the_code_declares(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"])
def test_an_archive_from_before_shapes_opens_whole(backend, tmp_path, request):
    archive = new_archive(written := open_database(tmp_path))
    archive.record(add(archive, 2, parent=add(archive, 1)), timed(3), "screen")
    url = request.getfixturevalue("postgres").new_database() if backend == "postgresql" else f"sqlite:///{tmp_path}/old"
    engine, old = create_engine(url.replace("postgresql:", "postgresql+psycopg:")), MetaData()
    with engine.begin() as db:
        command.upgrade(migrations(db), "0004")
        old.reflect(db, only=[name for name in tables.metadata.tables if name != "dispatches"])
        for table in old.sorted_tables:
            for row in written.rows(select(*(tables.metadata.tables[table.name].c[name] for name in table.c.keys()))):  # noqa: SIM118
                db.execute(table.insert().values(row._asdict()))
    migrated = open_database(tmp_path, url)
    assert summaries.one(migrated, archive.search_id) == summaries.one(written, archive.search_id)
    assert archives(migrated, archive.search_id)[0].elites() == archive.elites() != []
    for one in (engine, migrated.engine, written.engine):
        one.dispose()


@pytest.mark.parametrize("stored", [bytes, lzma.decompress])
def test_a_recording_holds_one_search_whole_and_nothing_else(stored, tmp_path, tmp_path_factory):
    other, kept = new_archive(whole := open_database(tmp_path)), new_archive(whole)
    other.record(elsewhere := add(other, 987654321), timed(1), "screen")
    kept.record(child := add(kept, 2, parent=add(kept, 1, parent=elsewhere)), timed(3), "screen")
    tokens.create(whole, "someone", "admin")
    (file := tmp_path / "recording").write_bytes(stored(packed := recordings.pack(whole, kept.search_id)))
    copy = recordings.unpack(file, tmp_path_factory.mktemp("copy"))
    assert summaries.one(copy, kept.search_id) == summaries.one(whole, kept.search_id)
    assert len(stories.story(copy, child).lineage) == 2
    assert [
        text for text in (other.search_id, "987654321", "someone") if text.encode() in lzma.decompress(packed)
    ] == []


def test_the_shipped_recording_opens_whole_and_ends_with_the_shipped_winner(tmp_path):
    benchmarks = Path(__file__).parents[2] / "benchmarks"
    database = recordings.unpack(benchmarks / "recordings" / "moe_router.sqlite.xz", tmp_path)
    search = summaries.one(database, "2b1b3c5cf144")
    assert (search.state, search.hardware, search.model.replies, search.cells_filled) == (
        "finished",
        "nvidia-h200",
        8,
        9,
    )
    assert (search.best.kernel_id, search.best.confirmed, round(1e3 * search.best.time_ms, 1)) == (2332, True, 41.9)
    assert (benchmarks / "kernels" / "moe_router.py").read_text().partition("\n")[2] == search.best.source


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "holds no SQLite archive"),
        (lzma.compress(b"{}"), "holds no SQLite archive"),
        (lzma.compress(recordings.SQLITE * 99)[:-9], "ended before"),
        (lzma.compress(recordings.SQLITE + bytes(3 << 20)), "over 2 MiB"),
        (recordings.SQLITE * 99, "not a database"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_recording_is_refused(content, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(recordings, "MAX_BYTES", 2 << 20)
    if content is not None:
        (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        recordings.unpack(tmp_path / "file", tmp_path)


def test_a_damaged_or_newer_archive_is_refused_and_left_alone(tmp_path):
    open_database(tmp_path).engine.dispose()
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


def test_a_dump_restores_to_the_same_searches(database, tmp_path, request):
    archive = new_archive(database)
    archive.record(add(archive, 1), timed(2), "screen")
    url = database.engine.url
    if url.get_backend_name() == "sqlite":
        sqlite3.connect(url.database).backup(sqlite3.connect(tmp_path / "archive.sqlite"))
        restored = open_database(tmp_path)
    else:
        postgres, dump = request.getfixturevalue("postgres"), tmp_path / "kernelgrove.dump"
        subprocess.run(
            [program("pg_dump"), "--format", "custom", "--file", dump, postgres.url + url.database], check=True
        )
        subprocess.run(
            [program("pg_restore"), "--no-owner", "--dbname", empty := postgres.new_database(), dump], check=True
        )
        restored = open_database(tmp_path, empty)
    assert summaries.one(restored, archive.search_id) == summaries.one(database, archive.search_id)
    assert add(archives(restored, archive.search_id)[0], 2) > add(archive, 1)


@pytest.mark.parametrize(
    "url", ["mysql://ann:hush@127.0.0.1/x", "postgresql://ann:hush@hush@127.0.0.1/x", "hush", "sqlite://"]
)
def test_a_bad_database_url_is_refused_without_its_password(tmp_path, url):
    with pytest.raises(InputError, match="the database must be") as refusal:
        open_database(tmp_path, url)
    assert "hush" not in str(refusal.value)
