"""Atomic file writes: the destination is either fully replaced or unchanged."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lvcnet.errors import InputError


@contextmanager
def replace_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffixes, then sync it and rename it to `path`."""
    path = Path(path).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        # Keeps the permissions of an existing file.
        temporary_path.touch(path.stat().st_mode & 0o777 if path.exists() else 0o666)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, f"cannot write {path}: {error.strerror or error}") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_atomically(path: str | Path, content: bytes | str) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content.encode() if isinstance(content, str) else content)
