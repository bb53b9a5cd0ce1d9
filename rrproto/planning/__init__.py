"""From a task file to exact terms. docs/planning.md says which of their members are public."""

from rrproto.planning.planner import plan_task
from rrproto.planning.task_file import TaskFile, read_task_file
from rrproto.protocol.task import Terms

__all__ = ["TaskFile", "Terms", "plan_task", "read_task_file"]
