"""Let a task go on after a restore, without the rounds that were given up."""

import sqlalchemy as sa
from alembic import op

revision = "analyzer_4"
down_revision = "analyzer_3"


def upgrade() -> None:
    op.add_column(
        "tasks", sa.Column("given_up_below", sa.Integer(), nullable=False, server_default="0")
    )
    op.create_index("ix_tasks_name_end", "tasks", ["name", "end_ms"])
