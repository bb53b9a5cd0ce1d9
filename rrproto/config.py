"""Reading any party's config.toml."""

import logging
import operator
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from rrproto.errors import InputError

SOURCE_TOKEN_PREFIX = "rrs_"

_log = logging.getLogger("rrproto")

# Whether a policy setting's new value allows something that its old one does not.
Loosens: TypeAlias = Callable[[Any, Any], bool]
CEILING: Loosens = operator.gt  # or an opt-in, since True > False
FLOOR: Loosens = operator.lt


def adds_a_pin(new: Collection[object], old: Collection[object]) -> bool:
    return not set(new) <= set(old)


def adds_an_authority(new: Collection[object], old: Collection[object]) -> bool:
    """With none pinned, the system's authorities are trusted."""
    return adds_a_pin(new, old) if new else bool(old)


def split_address(address: str) -> tuple[str, int]:
    """Split HOST:PORT, where an IPv6 host is in brackets."""
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65_536:
        raise InputError("an address is HOST:PORT, such as 127.0.0.1:7401")
    return host.strip("[]"), int(port)


def _checked_address(address: str) -> str:
    split_address(address)
    return address


def _from_hex(value: object) -> object:
    return bytes.fromhex(value) if isinstance(value, str) else value


Address: TypeAlias = Annotated[str, AfterValidator(_checked_address)]
# A public key or a secret of 32 bytes, written in hexadecimal.
Key: TypeAlias = Annotated[bytes, Field(min_length=32, max_length=32), BeforeValidator(_from_hex)]


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None


def suggest(unknown: str, known: Iterable[str]) -> str:
    """Return "; did you mean …?" where a known name is near, and nothing otherwise."""
    nearest = get_close_matches(unknown.lower(), list(known), n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


class Config(BaseSettings):
    """One party's settings. RRPROTO_<SETTING> in the environment overrides a file or a keyword.

    The exception is a policy setting that is given as a keyword, which it can only tighten.
    """

    policy_settings: ClassVar[Mapping[str, Loosens]] = {}

    model_config = SettingsConfigDict(
        env_prefix="RRPROTO_",
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )

    # The folder of the config file, which relative paths start from.
    folder: Path = Path()

    def __init__(self, _file: Path | None = None, **values: Any) -> None:
        super().__init__(**values)
        given = {name.lower(): value for name, value in values.items()}
        for name, loosens in self.policy_settings.items():
            field, variable = type(self).model_fields[name], f"RRPROTO_{name.upper()}"
            effective, stated = getattr(self, name), given.get(name, field.default)
            if effective == stated:
                continue
            try:
                stated = TypeAdapter(field.rebuild_annotation()).validate_python(stated)
            except ValidationError:
                if not _file:
                    raise InputError(f"setting {name!r} is not valid") from None
                stated = field.default  # the file has a placeholder, for the environment to fill
            if not loosens(effective, stated):
                continue
            change = "" if isinstance(stated, tuple) else f" from {stated} to {effective}"
            if name in given and not _file:
                self.__dict__[name] = stated  # the model is frozen
                _log.warning(
                    "%s is ignored: it would loosen %s%s, which is set in code",
                    *(variable, name, change),
                )
            else:
                origin = _file if name in given else "the default"
                _log.warning("%s loosens %s%s, overriding %s", variable, name, change, origin)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read and validate a config file, which must be for this party. Raises InputError."""
        path = Path(path)
        values = read_toml(path)
        role = cls.model_fields["role"].default
        if values.get("role") != role:
            raise InputError(
                f"{path} is not the {role}'s config (its role is {values.get('role')!r}); "
                f"give the {role}'s config.toml"
            )
        for key in values.keys() - cls.model_fields.keys():
            raise InputError(f"{path}: unknown setting {key!r}{suggest(key, cls.model_fields)}")
        try:
            return cls(_file=path, **{"folder": path.absolute().parent, **values})
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(f"{path}: setting {first['loc'][0]!r}: {first['msg']}") from None
        except SettingsError as error:
            raise InputError(f"{error}; a list in the environment is written in JSON") from None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings
