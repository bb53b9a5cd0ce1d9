"""Record which rounds were released, and until when clients seal for a window."""

import sqlalchemy as sa
from alembic import op

from rrproto.protocol.timeliness import sealable_until_ms
from rrproto.protocol.wire import join_pieces, parse_task

revision = "shuffler_5"
down_revision = "shuffler_4"


def upgrade() -> None:
    op.add_column(
        "tasks", sa.Column("rounds_released", sa.Integer(), nullable=False, server_default="0")
    )
    op.add_column("tasks", sa.Column("sealable_until_ms", sa.BigInteger(), nullable=True))
    op.add_column("names", sa.Column("spent_windows", sa.LargeBinary(), nullable=True))
    op.create_index("ix_tasks_name_start", "tasks", ["name", "start_ms"])
    connection = op.get_bind()
    standing = sa.text("SELECT id FROM tasks WHERE state = 'active' AND series IS NOT NULL")
    pieces = sa.text("SELECT piece FROM task_pieces WHERE task_id = :id ORDER BY position")
    for task_id in connection.scalars(standing).all():
        task = parse_task(join_pieces(connection.scalars(pieces, {"id": task_id})).task)
        connection.execute(
            sa.text("UPDATE tasks SET sealable_until_ms = :until WHERE id = :id"),
            {"id": task_id, "until": sealable_until_ms(task.terms)},
        )
