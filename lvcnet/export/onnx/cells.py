"""The ONNX subgraph that validates the inputs and converts them to cells."""

from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from lvcnet.export.characters import VariantAlphabet
from lvcnet.export.model_spec import InputSpec, NumberInput, TextInput
from lvcnet.export.normalization import (
    MAX_KEY_LENGTH,
    MISSING_CODE,
    NUMBER_PATTERN,
    UNSEEN_CODE,
    CategoryLookup,
)
from lvcnet.export.onnx import patterns
from lvcnet.export.onnx.graph import GraphBuilder, Value
from lvcnet.export.onnx.patterns import Pattern
from lvcnet.preprocessing.ordinary_cells import OrdinaryCells

# `predict` may match a decimal with the digits of a float32 to a category, and the graph cannot.
_LONG_DECIMAL = r"[-+]?\d+\.\d{7,}"
_NO_MATCH_CODE, _AMBIGUOUS_CODE = MISSING_CODE - 1, MISSING_CODE - 2


def build_cells(graph: GraphBuilder, spec: InputSpec) -> Value:
    """Return the cells, as float64 of shape (rows, cells)."""
    blocks = [_parse_numbers(graph, spec.number_inputs)] if spec.number_inputs else []
    cell_indices = [column.cell_index for column in spec.number_inputs]
    for input_index, column in enumerate(spec.text_inputs):
        text = graph.gather_columns("text", [input_index])
        codes = _parse_categories(graph, text, column)
        blocks.append(codes)
        cell_indices.append(column.cell_index)
        if column.word_scores:
            blocks.append(_sum_word_scores(graph, text, codes, column))
            start = column.first_score_index
            cell_indices += range(start, start + column.n_scores)
    return graph.gather_columns(graph("Concat", *blocks, axis=1), np.argsort(cell_indices))


def append_ordinary_cells(graph: GraphBuilder, cells: Value, extension: OrdinaryCells) -> Value:
    """Return the equivalent of `OrdinaryCells.append_copies`."""
    if not len(extension.indices):
        return cells
    copies = graph.gather_columns(cells, extension.indices)
    is_special = graph.logical_or(graph("Equal", copies, codes) for codes in extension.codes)
    return graph("Concat", cells, graph("Where", is_special, np.float64(np.nan), copies), axis=1)


def _parse_numbers(graph: GraphBuilder, columns: Sequence[NumberInput]) -> Value:
    """Validate the `numbers` input, and replace missing-value sentinels by NaN."""
    max_magnitudes = np.array([column.max_magnitude for column in columns])
    is_too_large = graph("Greater", graph("Abs", "numbers"), max_magnitudes)
    message = "input 'numbers' must not be infinite, and dates must be in days since 1970"
    numbers = graph.add_assertion(is_too_large, message, "numbers")
    for sentinel in sorted({value for column in columns for value in column.missing_values}):
        sentinels = [sentinel if sentinel in c.missing_values else np.nan for c in columns]
        is_missing = graph("Equal", numbers, np.array(sentinels))
        numbers = graph("Where", is_missing, np.float64(np.nan), numbers)
    return numbers


def _parse_categories(graph: GraphBuilder, text: Value, column: TextInput) -> Value:
    """Return the float64 category codes of `text`: -1 if unseen, and NaN if missing."""
    # A hash table resolves cells that are spelled as in training. The regular expressions see
    # only the remaining cells, and "" for the resolved ones.
    table_codes = _look_up_codes(graph, text, column.lookup)
    is_unresolved = graph("Equal", table_codes, np.int64(_NO_MATCH_CODE))
    unresolved_text = _mask_text(graph, text, is_unresolved)
    integer_codes = graph.add_lazy_where(
        is_unresolved, lambda: _resolve_variants(graph, unresolved_text, column.lookup), table_codes
    )

    is_ambiguous = graph("Equal", integer_codes, np.int64(_AMBIGUOUS_CODE))
    codes = graph("Max", graph.cast_to(integer_codes, float), np.float64(UNSEEN_CODE))
    is_missing = graph("Equal", integer_codes, np.int64(MISSING_CODE))
    codes = graph("Where", is_missing, np.float64(np.nan), codes)
    message = f"column {column.name!r} has an ambiguous value. Spell it exactly as in training"
    codes = graph.add_assertion(is_ambiguous, message, codes)
    if not column.word_scores:
        return codes
    is_unnormalized = _match_regex(graph, unresolved_text, patterns.build_unnormalized_text_regex())
    message = f"column {column.name!r} has a combining accent or is not NFC. Normalize it to NFC"
    return graph.add_assertion(is_unnormalized, message, codes)


def _mask_text(graph: GraphBuilder, text: Value, mask: Value) -> Value:
    """Return `text` with "" where `mask` is false, so that no expression scans those cells."""
    return graph("Where", mask, text, np.array("", object))


def _look_up_codes(graph: GraphBuilder, text: Value, lookup: CategoryLookup) -> Value:
    codes = {"": MISSING_CODE} | {category: code for code, category in enumerate(lookup.categories)}
    codes |= {cell: code for cell, code in lookup.exact_codes.items() if len(cell) > MAX_KEY_LENGTH}
    table: dict[str, Any] = {"keys_strings": list(codes), "values_int64s": list(codes.values())}
    return graph("LabelEncoder", text, domain="ai.onnx.ml", default_int64=_NO_MATCH_CODE, **table)


def _resolve_variants(graph: GraphBuilder, text: Value, lookup: CategoryLookup) -> Value:
    """Return `_match_codes`, with `_AMBIGUOUS_CODE` for other cells that `predict` might match."""
    keys, codes = lookup.key_codes, _match_codes(graph, text, lookup)
    is_unmatched = graph("Equal", codes, np.int64(_NO_MATCH_CODE))

    def mark_ambiguous(mask: Value, alternatives: list[Pattern], default: Value) -> Value:
        def build_codes() -> Value:
            is_match = _match_any(graph, _mask_text(graph, text, mask), alternatives)
            return graph("Where", is_match, np.int64(_AMBIGUOUS_CODE), default)

        return graph.add_lazy_where(mask, build_codes, default) if alternatives else default

    ambiguous = [patterns.build_key_pattern(key) for key, code in keys.items() if code is None]
    if any("." in key and NUMBER_PATTERN.fullmatch(key) for key in keys):
        ambiguous.append(Pattern(_LONG_DECIMAL))
    codes = mark_ambiguous(is_unmatched, ambiguous, codes)
    alphabet, is_irregular = VariantAlphabet.from_keys(keys), is_unmatched
    for regex in patterns.build_irregular_text_regexes(alphabet):
        is_irregular = graph("And", is_irregular, _match_regex(graph, text, regex))
    return mark_ambiguous(is_irregular, patterns.build_skeleton_patterns(keys, alphabet), codes)


def _match_codes(graph: GraphBuilder, text: Value, lookup: CategoryLookup) -> Value:
    """Return the int64 codes of `text`, with `_NO_MATCH_CODE` where no pattern matches.

    A cell matches at most one code, so one alternation per bit of the code determines it.
    """
    codes = {
        Pattern(patterns.escape_literal(cell)): code
        for cell, code in lookup.exact_codes.items()
        if len(cell) <= MAX_KEY_LENGTH
    }
    codes |= {
        patterns.build_key_pattern(key): code
        for key, code in lookup.key_codes.items()
        if code is not None
    }
    terms = []
    for bit in range((max(codes.values()) - _NO_MATCH_CODE).bit_length()):
        if subset := [key for key, code in codes.items() if (code - _NO_MATCH_CODE) >> bit & 1]:
            is_bit_set = graph.cast_to(_match_any(graph, text, subset), np.int64)
            terms.append(graph("Mul", is_bit_set, np.int64(1 << bit)))
    return graph("Add", reduce(partial(graph, "Add"), terms), np.int64(_NO_MATCH_CODE))


def _match_regex(graph: GraphBuilder, text: Value, regex: str) -> Value:
    return graph("RegexFullMatch", text, pattern=regex)


def _match_any(graph: GraphBuilder, text: Value, alternatives: Iterable[Pattern]) -> Value:
    """Return whether `text` matches any of `alternatives`, ignoring surrounding whitespace."""
    regexes = patterns.join_patterns(alternatives)
    return graph.logical_or([_match_regex(graph, text, regex) for regex in regexes])


def _sum_word_scores(graph: GraphBuilder, text: Value, codes: Value, column: TextInput) -> Value:
    """Sum the scores of the distinct vocabulary words in `text`. A missing cell gets NaN."""
    words = list(column.word_scores)
    masks = [_match_regex(graph, text, regex) for regex in patterns.build_word_regexes(words)]
    has_word = graph.cast_to(graph("Concat", *masks, axis=1), float)
    sums = graph("MatMul", has_word, np.array(list(column.word_scores.values()), float))
    long_word_masks = [
        mask for word, mask in zip(words, masks, strict=True) if len(word) > MAX_KEY_LENGTH
    ]
    if long_word_masks:
        message = f"column {column.name!r} has a word of over {MAX_KEY_LENGTH:,} characters"
        sums = graph.add_assertion(graph.logical_or(long_word_masks), message, sums)
    return graph("Where", graph("IsNaN", codes), codes, sums)
