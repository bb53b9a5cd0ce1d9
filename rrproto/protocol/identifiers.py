"""Byte strings that must not be taken for one another, so that no transport takes a plaintext."""

from typing import NewType

# The SHA-256 of a signed task's bytes.
TaskId = NewType("TaskId", bytes)
# A keyed hash of task, round and user, by which the shuffler counts each person once.
Tag = NewType("Tag", bytes)
# Randomized values that are not yet sealed, or opened again.
Plaintext = NewType("Plaintext", bytes)
# One or more reports that only the analyzer can open.
Sealed = NewType("Sealed", bytes)
