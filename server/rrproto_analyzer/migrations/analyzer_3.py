"""Let a name have several live tasks: a standing task's series, or a successor."""

import sqlalchemy as sa
from alembic import op

revision = "analyzer_3"
down_revision = "analyzer_2"


def upgrade() -> None:
    # PostgreSQL's own name for the constraint, which in SQLite has none.
    naming = {"uq": "%(table_name)s_%(column_0_name)s_key"}
    with op.batch_alter_table("tasks", naming_convention=naming) as tasks:
        tasks.drop_constraint("tasks_live_name_key", type_="unique")
    for added in (
        sa.Column("decoys", sa.Text(), nullable=False, server_default="off"),
        sa.Column("events", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("successor", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("open_until_ms", sa.BigInteger(), nullable=True),
        sa.Column("start_ms", sa.BigInteger(), nullable=True),
        sa.Column("series", sa.LargeBinary(), nullable=True),
        sa.Column("revision", sa.Integer(), nullable=True),
        sa.Column("end_ms", sa.BigInteger(), nullable=True),
        sa.Column("notes", sa.Text(), nullable=False, server_default="{}"),
    ):
        op.add_column("tasks", added)
    op.create_index("ix_tasks_live_name", "tasks", ["live_name"])
    op.create_index("ix_tasks_series_end", "tasks", ["series", "end_ms"])
    op.add_column("batches", sa.Column("short_epsilon", sa.Double(), nullable=True))
    op.create_index("ix_batches_short_epsilon", "batches", ["short_epsilon"])
    op.create_index("ix_releases_closed_at_ms", "releases", ["closed_at_ms"])
    op.create_table(
        "names", sa.Column("name", sa.Text(), nullable=False), sa.PrimaryKeyConstraint("name")
    )
    op.create_table(
        "series",
        sa.Column("id", sa.LargeBinary(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("start_ms", sa.BigInteger(), nullable=False),
        sa.Column("began_ms", sa.BigInteger(), nullable=False),
        sa.Column("ended_as", sa.Text(), nullable=True),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("sign_at_ms", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_series_ended_as", "series", ["ended_as"])
    op.create_table(
        "revisions",
        sa.Column("series", sa.LargeBinary(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("task_id", sa.LargeBinary(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("start_ms", sa.BigInteger(), nullable=False),
        sa.Column("per_ms", sa.BigInteger(), nullable=False),
        sa.Column("per_months", sa.Integer(), nullable=False),
        sa.Column("expires_at_ms", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("series", "number"),
    )
