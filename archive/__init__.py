"""The MAP-Elites archive: every search's kernels, verdicts, elites, prompts and replies, in SQL."""

from archive.archive import Archive
from archive.database import Database, open_database

__all__ = ["Archive", "Database", "open_database"]
