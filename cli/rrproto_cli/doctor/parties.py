"""Choosing the checks by the config's role."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from rrproto.config import Config, read_toml
from rrproto.errors import InputError
from rrproto_analyzer.config import AnalyzerConfig
from rrproto_cli.doctor.callers import examine_client, examine_reader
from rrproto_cli.doctor.findings import Examination, Finding
from rrproto_cli.doctor.services import examine_analyzer, examine_shuffler
from rrproto_client.config import ClientConfig, ReaderConfig
from rrproto_shuffler.config import ShufflerConfig

_PARTIES: Mapping[str, tuple[type[Config], Callable[[Examination, Any, Path], None]]] = {
    "analyzer": (AnalyzerConfig, examine_analyzer),
    "shuffler": (ShufflerConfig, examine_shuffler),
    "client": (ClientConfig, examine_client),
    "reader": (ReaderConfig, examine_reader),
}


def examine(path: Path) -> list[Finding]:
    try:
        role = str(read_toml(path).get("role"))
        if role not in _PARTIES:
            raise InputError(f"{path} is no party's config; its role is one of {list(_PARTIES)}")
        kind, examine_party = _PARTIES[role]
        config = kind.load(path)
    except InputError as error:
        return [Finding("config", "failed", str(error))]
    exam = Examination()
    exam.run("config", lambda: f"it is a valid {role}'s config")
    examine_party(exam, config, path)
    return exam.findings
