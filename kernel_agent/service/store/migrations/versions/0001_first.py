"""The first schema."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def _texts(names: str, *, nullable: bool = True) -> list[Column[str]]:
    return [Column(name, Text, nullable=nullable) for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "kernel_agent_runs",
        Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("chat", Text, index=True),
        Column("key", Text, unique=True),
        Column("status", Text, nullable=False),
        *_texts("input params result_text error exit_reason usage"),
        *_texts("question answer input_buffer unread ending worker"),
        *(Column(name, Integer, nullable=False) for name in ("attempt", "losses", "events")),
        Column("created", Double, nullable=False),
        Column("started", Double),
        Column("finished", Double),
    )
    op.create_index("ix_kernel_agent_runs_status", "kernel_agent_runs", ["status", "number"])
    op.create_table(
        "kernel_agent_events",
        Column("run", Text, primary_key=True),
        Column("number", Integer, primary_key=True),
        *_texts("type data", nullable=False),
    )
    op.create_table(
        "kernel_agent_chats",
        Column("id", Text, primary_key=True),
        Column("worker", Text, index=True),
        Column("created", Double, nullable=False),
    )
    op.create_table(
        "kernel_agent_notebooks",
        Column("owner", Text, primary_key=True),
        Column("folder", Text, index=True),
        Column("document", Text, nullable=False),
    )
    op.create_table(
        "kernel_agent_cells",
        Column("owner", Text, primary_key=True),
        Column("place", Integer, primary_key=True),
        Column("content", LargeBinary, nullable=False),
    )
    op.create_table(
        "kernel_agent_artifacts",
        Column("owner", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("run", Text),
        *_texts("path name sha256", nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("undelivered", Boolean, nullable=False),
        Column("content", LargeBinary, nullable=False),
    )
    op.create_table(
        "kernel_agent_workers",
        Column("id", Text, primary_key=True),
        Column("expires", Double, nullable=False),
    )
    op.create_table(
        "kernel_agent_kernels",
        Column("label", Text, primary_key=True),
        *_texts("worker gateway", nullable=False),
        Column("kernel", Text),
        Column("asked", Double, nullable=False),
    )
