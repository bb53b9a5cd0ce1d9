"""Keep a large release in pieces, and set aside a batch that keeps failing."""

import sqlalchemy as sa
from alembic import op

revision = "analyzer_2"
down_revision = "analyzer_1"


def upgrade() -> None:
    op.create_table(
        "release_pieces",
        sa.Column("task_id", sa.LargeBinary(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("compressed", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("task_id", "number", "position"),
    )
    op.add_column("batches", sa.Column("tries", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("batches", sa.Column("set_aside_for", sa.Text(), nullable=True))
