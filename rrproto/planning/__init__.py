"""From a task file to exact terms."""

from rrproto.planning.planner import plan_task
from rrproto.planning.task_file import TaskFile, read_task_file

__all__ = ["TaskFile", "plan_task", "read_task_file"]
