"""Let a budget renew, and record a standing task's windows."""

import sqlalchemy as sa
from alembic import op

revision = "common_2"
down_revision = "common_1"


def upgrade() -> None:
    op.add_column("budgets", sa.Column("renew_ms", sa.BigInteger(), nullable=True))
    op.add_column("budgets", sa.Column("renew_months", sa.Integer(), nullable=True))
    op.add_column("budgets", sa.Column("start_ms", sa.BigInteger(), nullable=True))
    op.add_column(
        "charges", sa.Column("budget_start_ms", sa.BigInteger(), nullable=False, server_default="0")
    )
    op.drop_index("ix_charges_budget", "charges")
    op.create_index("ix_charges_budget_window", "charges", ["budget", "budget_start_ms"])
    op.create_table(
        "windows",
        sa.Column("id", sa.LargeBinary(), nullable=False),
        sa.Column("series", sa.LargeBinary(), nullable=False),
        sa.Column("start_ms", sa.BigInteger(), nullable=False),
        sa.Column("end_ms", sa.BigInteger(), nullable=False),
        sa.Column("mu_squared", sa.Double(), nullable=False),
        sa.Column("rounds", sa.Integer(), nullable=False),
        sa.Column("opened", sa.Boolean(), nullable=False),
        sa.Column("lost", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_windows_series_end", "windows", ["series", "end_ms"])
    op.create_table(
        "window_tasks",
        sa.Column("task_id", sa.LargeBinary(), nullable=False),
        sa.Column("window_id", sa.LargeBinary(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("round_mu_squared", sa.Double(), nullable=False),
        sa.Column("live", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("task_id"),
    )
    op.create_index("ix_window_tasks_window_id", "window_tasks", ["window_id"])
    op.create_table(
        "window_rounds",
        sa.Column("window_id", sa.LargeBinary(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("mu_squared", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("window_id", "number"),
    )
