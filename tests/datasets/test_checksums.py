"""The checksums of data files."""

from hashlib import sha256

import numpy as np
import pandas as pd

from lvcnet.datasets.sources import load_file


def test_directory_checksum_covers_the_parts_that_are_read(tmp_path):
    table = pd.DataFrame({"x": np.arange(20) ** 0.5, "label": np.arange(20) % 2})
    (directory := tmp_path / "parts").mkdir()
    table[:10].to_parquet(directory / "a.parquet")
    table[10:].to_parquet(directory / "b.parquet")
    parts = {
        path.name: sha256(path.read_bytes()).hexdigest() for path in sorted(directory.iterdir())
    }
    (directory / "_SUCCESS").touch()
    listing = "".join(f"{checksum}  {name}\n" for name, checksum in parts.items())
    expected = {"name": "parts", "sha256": sha256(listing.encode()).hexdigest(), "parts": parts}
    assert load_file(directory).files == {"training": expected}
