"""Problems are stored once, by their digest."""

from sqlalchemy import Connection, insert, select

from archive.tables import included_files, problems
from kernelgrove import Problem


def store(db: Connection, problem: Problem) -> str:
    digest = problem.digest
    if not db.scalar(select(problems.c.digest).filter_by(digest=digest)):
        tolerance = problem.tolerance.model_dump() if problem.tolerance else None
        db.execute(insert(problems).values(digest=digest, source=problem.source, tolerance=tolerance))
        for name, content in problem.includes.items():
            db.execute(insert(included_files).values(problem_digest=digest, name=name, content=content))
    return digest


def load(db: Connection, digest: str, name: str) -> Problem:
    row = db.execute(select(problems).filter_by(digest=digest)).one()
    files = db.execute(select(*included_files.c["name", "content"]).filter_by(problem_digest=digest))
    return Problem(name=name, source=row.source, includes=dict(sorted(map(tuple, files))), tolerance=row.tolerance)
