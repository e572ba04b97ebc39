"""Chunked parsing of a long table, with the same result as parsing it at once."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from lvcnet.errors import InputError
from lvcnet.parsing.consistency import check_cell_groups
from lvcnet.parsing.format_resolution import (
    FormatVariant,
    ParsedColumn,
    collect_table_evidence,
    resolve_format,
)
from lvcnet.parsing.table import Column, FormatOverrides, parse_columns, resolve_column_formats


class ReparseRequired(Exception):
    """Earlier chunks were parsed with a format variant that the complete table contradicts."""


class ChunkReader:
    """Parses chunks with provisional formats, which `finalize_formats` checks against all rows.

    The provisional format of an ambiguous cell, such as 01/02/2024, follows from the chunks up to
    the column's first such cell.
    """

    def __init__(self, columns: Sequence[Column], format_overrides: FormatOverrides) -> None:
        self.columns, self.format_overrides = columns, format_overrides
        self.accumulated: list[ParsedColumn] = []  # each column's evidence from all chunks so far
        self.variants: dict[str, FormatVariant | None] = {}  # of the columns with ambiguous cells

    def parse_chunk(self, frame: pd.DataFrame) -> np.ndarray:
        """Parse `frame` as `parse_table` does. An invalid value raises InputError immediately."""
        table = parse_columns(self.columns, frame)
        parsed_columns = table.columns[: len(self.columns)]
        for parsed in parsed_columns:
            if parsed.codes is not None:
                parsed.seen_count = int(np.count_nonzero((parsed.values >= 0).take(parsed.codes)))
        previous = self.accumulated or [
            ParsedColumn(parsed.name, np.zeros(0)) for parsed in parsed_columns
        ]
        self.accumulated = list(map(ParsedColumn.merge_evidence, previous, parsed_columns))
        if any(parsed.error for parsed in parsed_columns):
            self.finalize_formats()
        for parsed, accumulated in zip(parsed_columns, self.accumulated, strict=True):
            if parsed.ambiguous:
                if parsed.name not in self.variants:
                    self.variants[parsed.name] = self._select_provisional_variant(accumulated)
                parsed.apply_variant(self.variants[parsed.name])
        return table[:]

    def finalize_formats(self) -> None:
        """Raise the InputError that `parse_table` would raise for all chunks together.

        Raise ReparseRequired if a provisional format was wrong. A second pass is then correct.
        """
        accumulated, self.accumulated = list(map(check_cell_groups, self.accumulated)), []
        variants = resolve_column_formats(
            self.columns, accumulated, self.format_overrides, check_schema=True
        )
        final_variants = {
            parsed.name: variant
            for parsed, variant in zip(accumulated, variants, strict=True)
            if parsed.ambiguous
        }
        if final_variants != self.variants:
            self.variants = final_variants
            raise ReparseRequired

    def _select_provisional_variant(self, parsed: ParsedColumn) -> FormatVariant | None:
        assert parsed.format_option is not None
        with suppress(InputError):
            override = self.format_overrides.get(parsed.format_option.name)
            table_evidence = collect_table_evidence(self.accumulated, parsed)
            return resolve_format(parsed, table_evidence, override)
        return parsed.format_option.variants[0]
