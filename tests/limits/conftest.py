import resource

from tests.services.conftest import backend, deployment, rig

__all__ = ["backend", "deployment", "rig"]

# The caps are put on running processes, which only Linux can do.
collect_ignore_glob = [] if hasattr(resource, "prlimit") else ["test_*.py"]
