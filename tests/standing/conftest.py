from tests.services.conftest import in_a_crowd, life, rig  # noqa: F401
