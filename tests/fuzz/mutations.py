"""Seeded damage to valid input. FUZZ_SCALE multiplies the examples, and FUZZ_SEED picks others."""

import math
import os

from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

_SCALE = int(os.environ.get("FUZZ_SCALE", 1))
_SEED = int(os.environ.get("FUZZ_SEED", 0))

_EDGES = [0, 1, 2, 3, 7, 64, 65, 255, 10_000, 10_001, 10**9, 10**9 + 1]
_EDGES += [2**power + step for power in (16, 31, 32, 53, 63, 64) for step in (-1, 0)]
_RANGES = {
    Field.TYPE_UINT32: (0, 2**32 - 1),
    Field.TYPE_UINT64: (0, 2**64 - 1),
    Field.TYPE_INT64: (-(2**63), 2**63 - 1),
}

FLOATS = st.floats() | st.sampled_from(
    [0.0, -1.0, 5e-324, 1e-300, 1e-9, 0.5, 1 - 2**-53, 1.0, 40.0, 710.0, 1e100, 1e308, math.nan]
)
TEXTS = st.text(max_size=20) | st.sampled_from(
    ["", " ", "\0", "a\0b", "a\n", "\x1b[2J", "../x", "{0}%s", "'; --", "é" * 70, "x" * 5_000]
)


def fuzz(examples):
    """Give a test `data` to draw from."""
    quick = settings(
        max_examples=examples * _SCALE,
        deadline=None,
        database=None,
        phases=[
            Phase.generate
        ],  # services keep state, so a failure cannot be replayed to shrink it
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: seed(_SEED)(quick(given(data=st.data())(test)))


def integers(low, high):
    edges = [edge for each in _EDGES for edge in (each, -each) if low <= edge <= high]
    return st.sampled_from(edges) | st.integers(low, high)


def mangle(data, original):
    """Overwrite, insert, delete or cut off bytes, in one to three places."""
    damaged = bytearray(original)
    for _ in range(data.draw(st.integers(1, 3))):
        # Hypothesis insists on the same bounds each time, and a request's length may vary.
        start = data.draw(st.integers(0, 9_999)) % (len(damaged) + 1)
        patch = data.draw(st.binary(max_size=4))
        length = data.draw(st.sampled_from([len(patch), len(patch), 0, 1, len(damaged)]))
        damaged[start : start + length] = patch
    return bytes(damaged)


def mutate(data, original):
    """Copy a protobuf message, with one to three fields changed at any depth."""
    message = type(original).FromString(original.SerializeToString())
    for _ in range(data.draw(st.sampled_from([1, 1, 2, 3]))):
        holder, field = data.draw(st.sampled_from(list(_fields(message))))
        _change(data, holder, field)
    return message


def damage(data, message):
    """Serialize a message that is mutated or, less often, mangled."""
    if data.draw(st.integers(0, 3)):
        return mutate(data, message).SerializeToString()
    return mangle(data, message.SerializeToString())


def _fields(message):
    for field in message.DESCRIPTOR.fields:
        yield message, field
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value[:3] if field.is_repeated else [value]:
                yield from _fields(inner)


def _change(data, message, field):
    value = getattr(message, field.name)
    if field.is_repeated:
        _change_list(data, value, field)
    elif not field.message_type:
        setattr(message, field.name, _scalar(data, field, value))
    elif message.HasField(field.name):
        message.ClearField(field.name)
    else:
        value.SetInParent()


def _change_list(data, entries, field):
    if not entries:
        if field.message_type:
            entries.add()
        return
    position = data.draw(st.integers(0, len(entries) - 1))
    action = data.draw(st.sampled_from(["change", "change", "change", "drop", "repeat", "clear"]))
    if action == "change" and not field.message_type:
        entries[position] = _scalar(data, field, entries[position])
    elif action == "repeat":
        entries.extend([entries[position]])
    elif action == "clear":
        del entries[:]
    else:
        del entries[position]


def _scalar(data, field, value):
    if field.type in _RANGES:
        low, high = _RANGES[field.type]
        near = st.sampled_from([value - 1, value + 1, value // 2, value * 2])
        return min(max(data.draw(integers(low, high) | near), low), high)
    if field.type == Field.TYPE_BYTES:
        return mangle(data, value) if data.draw(st.booleans()) else bytes(len(value))
    others = {
        Field.TYPE_BOOL: st.just(not value),
        Field.TYPE_DOUBLE: FLOATS,
        Field.TYPE_ENUM: st.integers(-1, 8),
        Field.TYPE_STRING: TEXTS,
    }
    return data.draw(others[field.type])
