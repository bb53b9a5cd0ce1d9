"""Space out the counts of a short round, and set aside a round that keeps failing."""

import sqlalchemy as sa
from alembic import op

revision = "shuffler_3"
down_revision = "shuffler_2"


def upgrade() -> None:
    for column in (
        sa.Column("recount_at_ms", sa.BigInteger(), nullable=True),
        sa.Column("failures", sa.Integer(), nullable=False, server_default="0"),
        sa.Column("failure", sa.Text(), nullable=True),
        sa.Column("retry_at_ms", sa.BigInteger(), nullable=True),
        sa.Column("refused", sa.Boolean(), nullable=False, server_default=sa.false()),
    ):
        op.add_column("rounds", column)
