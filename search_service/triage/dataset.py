"""Forecast prompts with their measured outcomes, for fine-tuning a forecaster."""

import zlib
from collections.abc import Iterator
from typing import Any

from archive import Archive, Database, lanes, searches
from archive.records import MODEL_WRITTEN
from surrogates import llm

VALIDATION_ONE_IN = 5


def examples(database: Database) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each with its split. A problem's name decides that, so all its shapes and searches stay on one side."""
    for lane, hardware in lanes.measured(database):
        archive, problem = Archive(database, lane), searches.load(database, lane.search_id).problem
        split = "train" if zlib.crc32(problem.name.encode()) % VALIDATION_ONE_IN else "validation"
        earlier: list[llm.Known] = []
        for child in archive.made_by(MODEL_WRITTEN):
            if not child.verdict or child.verdict.status == "error":
                continue
            parent = archive.entry(child.parent_id) if child.parent_id else None
            if parent and parent.verdict and parent.verdict.time_ms:
                case = llm.Case(
                    problem.source, hardware, llm.Known(parent.kernel, parent.verdict), [child.kernel], earlier
                )
                speed = parent.time_ms / child.time_ms if child.verdict.time_ms else None
                messages = [
                    {"role": "user", "content": llm.prompt(case)},
                    {"role": "assistant", "content": llm.true_reply(speed)},
                ]
                yield split, {"messages": messages}
            earlier.append(llm.Known(child.kernel, child.verdict))
