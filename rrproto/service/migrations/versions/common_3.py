"""Record the time and the database's origin, and find windows by their name."""

import sqlalchemy as sa
from alembic import op

revision = "common_3"
down_revision = "common_2"


def upgrade() -> None:
    op.create_index("ix_charges_task_name", "charges", ["task_name"])
    op.create_index("ix_windows_end", "windows", ["end_ms"])
    op.create_table(
        "clock",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        *_numbers("certain_ms", "skewed_at_ms", "jump_ms", "peer_ahead_ms"),
        *(
            sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())
            for name in ("in_doubt", "skew_lasts")
        ),
    )
    op.create_table(
        "origin",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        *_numbers("counter", "at_ms", "noticed_at_ms"),
        *(
            sa.Column(name, sa.Text(), nullable=False, server_default="")
            for name in ("lineage", "server", "timeline", "evidence")
        ),
        sa.Column("cuts", sa.JSON(), nullable=True),
    )
    op.execute("INSERT INTO clock (id) VALUES (1)")
    op.execute("INSERT INTO origin (id) VALUES (1)")


def _numbers(*names: str) -> list[sa.Column[int]]:
    return [sa.Column(name, sa.BigInteger(), nullable=False, server_default="0") for name in names]
