"""Turning what a query gives into frozen records, so that no bare row leaves the query's place."""

from collections.abc import Iterable
from dataclasses import fields
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_Record = TypeVar("_Record", bound="DataclassInstance")


def as_record(kind: type[_Record], row: object, **given: object) -> _Record:
    """Fill each field that is not given from the column of its name."""
    names = (field.name for field in fields(kind) if field.name not in given)
    return kind(**{name: getattr(row, name) for name in names}, **given)


def as_records(kind: type[_Record], rows: Iterable[object]) -> list[_Record]:
    return [as_record(kind, row) for row in rows]
