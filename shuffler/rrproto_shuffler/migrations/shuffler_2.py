"""Let a late round wait for spare contributors."""

import sqlalchemy as sa
from alembic import op

revision = "shuffler_2"
down_revision = "shuffler_1"


def upgrade() -> None:
    op.add_column("rounds", sa.Column("extended_until_ms", sa.BigInteger(), nullable=True))
