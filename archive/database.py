"""Opens the database, and brings it up to date."""

import contextlib
import fcntl
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.exc import DatabaseError

from kernelgrove import InputError

FILE = "archive.sqlite"


def open_database(home: Path) -> Engine:
    engine = create_engine(URL.create("sqlite", database=str(home / FILE)), connect_args={"timeout": 60})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.isolation_level = None  # We begin transactions ourselves, so that migrations are atomic too.
        for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A transaction that reads and then writes would otherwise fail at once if another process wrote between.
        connection.exec_driver_sql("BEGIN" if connection.get_execution_options().get("reading") else "BEGIN IMMEDIATE")

    try:
        with contextlib.ExitStack() as stack:
            # SQLite does not wait for a lock when it switches a new file to WAL.
            fcntl.flock(stack.enter_context((home / "archive.lock").open("w")), fcntl.LOCK_EX)
            command.upgrade(migrations(stack.enter_context(engine.begin())), "head")
    except CommandError:
        raise InputError(f"{home / FILE} was written by a newer Kernelgrove; upgrade, or use another --home") from None
    except DatabaseError as error:
        raise InputError(f"cannot open the archive {home / FILE}: {error.orig}") from None
    return engine


def migrations(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    return config
