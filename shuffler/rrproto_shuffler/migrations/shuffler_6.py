"""Keep the notices of sources' stores, and stop a grace during an outage."""

import sqlalchemy as sa
from alembic import op

revision = "shuffler_6"
down_revision = "shuffler_5"


def upgrade() -> None:
    op.add_column("rounds", sa.Column("pulse_ms", sa.BigInteger(), nullable=True))
    op.create_table(
        "notices",
        sa.Column("source_id", sa.BigInteger(), primary_key=True),
        sa.Column("store_id", sa.LargeBinary(), primary_key=True),
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("counter", sa.BigInteger(), primary_key=True),
        sa.Column("nonce", sa.LargeBinary(), nullable=False),
        sa.Column("at_ms", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "round_stores",
        sa.Column("round_id", sa.BigInteger(), primary_key=True),
        sa.Column("source_id", sa.BigInteger(), primary_key=True),
        sa.Column("store_id", sa.LargeBinary(), primary_key=True),
        sa.Column("finished", sa.Boolean(), nullable=False),
        sa.Column("copied", sa.Boolean(), nullable=False),
    )
