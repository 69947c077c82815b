"""The schema. A change here needs a migration in `migrations/versions`; a test compares the two."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

# Times are seconds since the epoch: SQLite would drop a time zone.
problems = Table(
    "problems",
    metadata,
    Column("digest", String(64), primary_key=True),
    Column("source", Text, nullable=False),
    Column("tolerance", JSON),
)

included_files = Table(
    "included_files",
    metadata,
    Column("problem_digest", ForeignKey("problems.digest"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

searches = Table(
    "searches",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("problem_digest", ForeignKey("problems.digest"), nullable=False),
    Column("name", Text, nullable=False),
    Column("hardware", Text, nullable=False),
    Column("seed", Text, nullable=False),
    Column("spec", JSON, nullable=False),
    Column("state", String(16), nullable=False),
    Column("reason", Text, nullable=False, default=""),
    Column("environment", JSON),
    Column("baselines", JSON),
    Column("seconds", Double, nullable=False, default=0),
    Column("owner", Text),
    Column("lease_ends", Double, nullable=False, default=0),
    Column("created", Double, nullable=False),
    Index(None, "problem_digest"),
)

kernels = Table(
    "kernels",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("search_id", ForeignKey("searches.id"), nullable=False),
    Column("digest", String(64), nullable=False),
    Column("family", String(64), nullable=False),
    Column("source", Text, nullable=False),
    Column("language", String(16), nullable=False),
    Column("tuning", JSON, nullable=False),
    Column("emitter", String(32), nullable=False),
    Column("parent_id", ForeignKey("kernels.id")),
    Column("created", Double, nullable=False),
    UniqueConstraint("search_id", "digest"),
    Index(None, "search_id", "family"),
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("kernel_id", ForeignKey("kernels.id"), nullable=False),
    Column("hardware", Text, nullable=False),
    Column("stage", String(16), nullable=False),
    Column("latest", Boolean, nullable=False),
    Column("status", String(16), nullable=False),
    Column("time_ms", Double),
    Column("cell", String(3)),
    Column("verdict", JSON, nullable=False),
    Column("created", Double, nullable=False),
    Index(None, "kernel_id"),
)

elites = Table(
    "elites",
    metadata,
    Column("search_id", ForeignKey("searches.id"), primary_key=True),
    Column("hardware", Text, primary_key=True),
    Column("cell", String(3), primary_key=True),
    Column("kernel_id", ForeignKey("kernels.id"), nullable=False),
    Column("time_ms", Double, nullable=False),
)

prompts = Table(
    "prompts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("search_id", ForeignKey("searches.id"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("kind", String(16), nullable=False),
    Column("parent_id", ForeignKey("kernels.id")),
    Column("follows_id", ForeignKey("prompts.id")),
    Column("attempt", Integer, nullable=False),
    Column("text", Text, nullable=False),
    Column("model", Text),
    Column("reply", Text),
    Column("cut_off", Boolean, nullable=False, default=False),
    Column("input_tokens", Integer, nullable=False, default=0),
    Column("output_tokens", Integer, nullable=False, default=0),
    Column("estimated", Boolean, nullable=False, default=False),
    Column("cost", Double),
    Column("kernel_id", ForeignKey("kernels.id")),
    Column("fault", Text),
    Column("created", Double, nullable=False),
    UniqueConstraint("search_id", "number"),
)
