"""The JSON that the relay takes. No answer can make a body invalid, and no error quotes one."""

import json
from base64 import b64decode
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
)

from rrproto.errors import InputError
from rrproto.protocol.limits import MIB
from rrproto_client.answers import user_id_text

MAX_BODY_BYTES = 8 * MIB
MAX_ENTRIES = 10_000
_LONGEST_INTEGER = 1_024  # digits, as in a user id


def _from_base64(text: Any) -> bytes:
    try:
        return b64decode(text, validate=True)
    except (TypeError, ValueError):
        raise InputError("it must be base64 text, with padding and no line breaks") from None


_UserId: TypeAlias = Annotated[
    str,
    PlainValidator(user_id_text),
    WithJsonSchema({"type": ["string", "integer"], "minLength": 1, "examples": ["u-17"]}),
]
_Base64: TypeAlias = Annotated[
    bytes,
    PlainValidator(_from_base64),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]
# Go and Java write null for a map that has no entries.
_Row: TypeAlias = dict[Any, Any] | None


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, hide_input_in_errors=True)


class Report(Body):
    """One user's answers, by the name of the question or breakdown."""

    user_id: _UserId
    answers: _Row = Field(examples=[{"happy": True}])


class Reports(Body):
    reports: list[Report] = Field(max_length=MAX_ENTRIES, fail_fast=True)


class Event(Body):
    """With no values it marks the user as active. `answers` is another name for `values`."""

    user_id: _UserId
    values: _Row = Field(
        default=None,
        validation_alias=AliasChoices("values", "answers"),
        examples=[{"crashed": True}],
    )


class Events(Body):
    events: list[Event] = Field(max_length=MAX_ENTRIES, fail_fast=True)


class Relayed(Body):
    """The bytes that a device sealed."""

    user_id: _UserId
    payload: _Base64


class TokenRequest(Body):
    user_id: _UserId
    seconds: int = Field(default=300, ge=1, le=3_600)


_Body = TypeVar("_Body", bound=Body)


def read_body(kind: type[_Body], content: bytes) -> _Body:
    """Raises InputError."""
    # Rule 24: text that is not UTF-8, or an endless number, spoils an answer and not the request.
    text = content.decode("utf-8-sig", errors="surrogateescape")
    try:
        return kind.model_validate(json.loads(text, strict=False, parse_int=_integer))
    except json.JSONDecodeError as error:
        raise InputError(f"the body is not JSON: {error.msg}") from None
    except RecursionError:
        raise InputError("the body is nested too deeply") from None
    except ValidationError as error:
        raise InputError(_explain(error)) from None


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) <= _LONGEST_INTEGER else float(digits)


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    place, fault = first["loc"], first["msg"].removeprefix("Value error, ")
    match first["type"]:
        case "extra_forbidden":  # its name could be anything
            place, fault = place[:-1], "it has a field that /openapi.json does not list"
        case "model_type" | "dict_type":
            fault = "it must be an object"
        case "too_long":
            fault = f"it may have {MAX_ENTRIES:,} entries; send the rest in another request"
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
    return f"{path.removeprefix('.') or 'the body'}: {fault[0].lower()}{fault[1:]}"
