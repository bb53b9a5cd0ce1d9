"""Let several tasks follow each other under one name, with rounds that follow periods."""

import sqlalchemy as sa
from alembic import op

revision = "shuffler_4"
down_revision = "shuffler_3"


def upgrade() -> None:
    op.create_table("names", sa.Column("name", sa.Text(), primary_key=True))
    op.execute("INSERT INTO names SELECT live_name FROM tasks WHERE live_name IS NOT NULL")
    with op.batch_alter_table("tasks") as tasks:
        tasks.drop_column("live_name")
    for column in (
        sa.Column("period_months", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("grace_months", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("takes_summaries", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("series", sa.LargeBinary(), nullable=True),
        sa.Column("revision", sa.BigInteger(), nullable=True),
        sa.Column("next_round", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("skipped", sa.JSON(), nullable=True),
        sa.Column("open_until_ms", sa.BigInteger(), nullable=True),
        sa.Column("superseded", sa.Boolean(), nullable=False, server_default=sa.false()),
    ):
        op.add_column("tasks", column)
    op.create_index("ix_tasks_state_name", "tasks", ["state", "name"])
    op.create_index("ix_tasks_window", "tasks", ["series", "start_ms"])
    # An empty first round that waits for its task's start was stored as open.
    op.execute(
        "UPDATE rounds SET state = 'scheduled' WHERE state = 'open' AND number = 0 AND received = 0"
        " AND opened_at_ms > (SELECT created_at_ms FROM tasks WHERE tasks.id = task_id)"
    )
    op.execute(
        "UPDATE tasks SET next_round = (SELECT COALESCE(MAX(number) + 1, 0) FROM rounds"
        " WHERE task_id = tasks.id AND rounds.state <> 'scheduled') WHERE state = 'active'"
    )
