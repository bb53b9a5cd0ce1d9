"""Writing a party's files so that nobody else reads them and nobody sees half of one."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import tomlkit

from rrproto.config import read_toml
from rrproto.errors import InputError

PRIVATE = 0o600
PUBLIC = 0o644


@contextmanager
def new_folder(folder: Path) -> Iterator[None]:
    """Claim an absent or empty folder for its owner, and undo everything if the block fails."""
    # Filled in place, not renamed into place: it may be the mount point of a volume.
    try:
        absent = [path for path in (folder, *folder.parents) if not path.exists()]
        if not absent and any(folder.iterdir()):
            raise InputError(f"{folder} is not empty, and keys are never overwritten; name another")
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for file in list(folder.iterdir()):
                file.unlink()
            for made in absent:
                made.rmdir()
        raise


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


@contextmanager
def replacing(path: Path, mode: int = PRIVATE) -> Iterator[Path]:
    """Yield a draft that becomes `path` in one step. An existing file keeps its mode and owner."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a folder, a pipe or a device; name a file")
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".draft-") as drafts:
            draft = Path(drafts, target.name)
            draft.touch(mode)
            yield draft
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
                os.chown(draft, target.stat().st_uid, target.stat().st_gid)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def write_file(path: Path, content: bytes, mode: int = PRIVATE) -> None:
    with replacing(path, mode) as draft:
        draft.write_bytes(content)


@contextmanager
def editing(path: Path) -> Iterator[tomlkit.TOMLDocument]:
    """Change a TOML file, keeping its comments."""
    read_toml(path)  # for its errors
    document = tomlkit.parse(read_file(path).decode("utf-8-sig"))
    yield document
    write_file(path, document.as_string().encode())
