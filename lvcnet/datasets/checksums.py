"""SHA-256 checksums that identify a run's data files."""

import hashlib
from pathlib import Path
from typing import Any

import pyarrow as pa


def describe_data_file(path: str | Path) -> dict[str, Any]:
    """Return the `name` and `sha256` of a file as stored, or of a directory of `parts`.

    A directory's checksum is that of the `sha256sum` listing of its parts, sorted by relative path.
    """
    path = Path(path).expanduser()
    if not path.is_dir():
        return {"name": path.name, "sha256": _hash_file(path)}
    from pyarrow import dataset

    root = path.resolve()
    # Arrow's discovery selects the files that the reader uses, without those such as _SUCCESS.
    part_paths = dataset.dataset(root, pa.schema([])).files
    names = sorted(Path(part_path).relative_to(root).as_posix() for part_path in part_paths)
    parts = {name: _hash_file(root / name) for name in names}
    listing = "".join(f"{checksum}  {name}\n" for name, checksum in parts.items())
    checksum = hashlib.sha256(listing.encode()).hexdigest()
    return {"name": root.name, "sha256": checksum, "parts": parts}


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
