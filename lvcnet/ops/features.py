"""The element-wise transforms from a table's numeric cells to a network's input features."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from lvcnet.ops.dispatch import MIN_KERNEL_ROWS
from lvcnet.ops.threads import parallel_for_rows

# Large enough for every transform to saturate, and small enough to square in float32.
CLIP_LIMIT = 1e9
# A kernel call gets about this many cells, so that a contiguous copy of them stays in the cache.
_BLOCK_CELLS = 2**17
# Not a power of two, which would map all columns of a block to the same cache sets.
_MIN_BLOCK_ROWS = 4112


class FeatureTransform(IntEnum):
    """The function that a feature applies to `u = (cell - center) * slope`."""

    SOFT_CLIP = 0  # u / sqrt(1 + u^2)
    HARD_CLIP = 1  # u clipped to [-1, 1]
    INDICATOR = 2  # 1 if cell == center. A non-integer center is compared in float32.
    MISSING = 3  # 1 if the cell is missing
    SINE = 4  # sin(u)
    LOOKUP = 5  # the feature's lookup table at index u, linearly interpolated

    @property
    def accepts_missing(self) -> bool:
        """Whether the transform is defined for a missing cell. Otherwise the feature is 0."""
        return self in (FeatureTransform.INDICATOR, FeatureTransform.MISSING)


class Cells(Protocol):
    """A numeric matrix, or a lazy equivalent that materializes any slice of its rows."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


class FeatureArrays(NamedTuple):
    """`Features` as NumPy arrays, for the Numba kernels and the exporters."""

    transforms: np.ndarray
    columns: np.ndarray  # the sorted indices of the columns that any feature reads
    source: np.ndarray  # each feature's index into `columns`
    center: np.ndarray
    slope: np.ndarray
    output_scale: np.ndarray
    output_offset: np.ndarray
    table_size: np.ndarray
    tables: np.ndarray

    def reorder_features(self, order: np.ndarray) -> "FeatureArrays":
        """Permute the features. `order` must keep the lookups in the order of `tables`."""
        names = set(self._fields) - {"columns", "tables"}
        return self._replace(**{name: getattr(self, name)[order] for name in names})


class Features(NamedTuple):
    """The parameters of all features, each `output_scale * transform(u) - output_offset`.

    A feature is 0 where a missing cell makes that expression undefined. Features are sorted by
    transform. Cells are centered in float64, so a large offset, such as a timestamp's, loses no
    precision.

    A narrow bin of `Ramps` amplifies a difference in the last digit, so torch, Numba and the
    exports compute the two clipping transforms by the same correctly rounded operations.
    """

    counts: tuple[int, ...]  # the number of features of each `FeatureTransform`
    source: Tensor  # the index of the column that each feature reads
    center: Tensor  # float64
    slope: Tensor  # float64
    output_scale: Tensor
    output_offset: Tensor
    table_size: Tensor  # 0 unless the transform is LOOKUP
    tables: Tensor  # the lookup tables, concatenated

    @property
    def transforms(self) -> Tensor:
        """The `FeatureTransform` value of each feature, of shape (features,)."""
        return torch.repeat_interleave(self.source.new_tensor(self.counts))

    def scale_outputs(self, scales: Tensor) -> "Features":
        return self._replace(
            output_scale=self.output_scale * scales, output_offset=self.output_offset * scales
        )

    def select_features(self, indices: Tensor) -> "Features":
        """Return the features at the ascending `indices`."""
        counts = torch.bincount(self.transforms[indices], minlength=len(FeatureTransform))
        table_ends = self.table_size.cumsum(0)[indices].tolist()
        ranges = zip(table_ends, self.table_size[indices].tolist(), strict=True)
        tables = torch.cat([self.tables[end - size : end] for end, size in ranges])
        return Features._make(
            [tuple(counts.tolist()), *(tensor[indices] for tensor in self[1:-1]), tables]
        )

    def to_arrays(self) -> FeatureArrays:
        transforms = np.repeat(np.arange(len(FeatureTransform)), self.counts)
        columns, source = np.unique(self.source.numpy(), return_inverse=True)
        # Sending a tensor to another process moves its storage to shared memory and frees the
        # original, so a view would dangle.
        copies = (tensor.numpy().copy() for tensor in self[2:])
        return FeatureArrays(transforms, columns, source, *copies)

    def __call__(self, cells: Tensor) -> Tensor:
        """Compute float32 (rows, features) in torch. An infinite cell is treated as very large."""
        source_cells = cells.index_select(1, self.source)
        u = (source_cells - self.center) * self.slope
        groups, start = [], 0
        for transform, count in enumerate(self.counts):
            if count and transform == FeatureTransform.INDICATOR:
                center = self.center.narrow(0, start, count)
                groups.append(_compute_indicators(source_cells.narrow(1, start, count), center))
            elif count and transform == FeatureTransform.LOOKUP:
                sizes = self.table_size.narrow(0, start, count)
                groups.append(_interpolate_tables(u.narrow(1, start, count), sizes, self.tables))
            elif count:
                groups.append(_apply_transform(transform, u.narrow(1, start, count)))
            start += count
        transformed = groups[0] if len(groups) == 1 else torch.cat(groups, 1)
        return (transformed * self.output_scale - self.output_offset).nan_to_num(0.0)


def _apply_transform(transform: int, u: Tensor) -> Tensor:
    if transform == FeatureTransform.SOFT_CLIP:
        u = u.float().clamp(-CLIP_LIMIT, CLIP_LIMIT)
        # torch's float32 square root is not correctly rounded.
        return u / (u * u + 1).double().sqrt().float()
    if transform == FeatureTransform.HARD_CLIP:
        return u.float().clamp(-1, 1)
    if transform == FeatureTransform.SINE:
        return u.sin().float()
    return u.isnan().float()


def _interpolate_tables(u: Tensor, table_sizes: Tensor, tables: Tensor) -> Tensor:
    last_index = table_sizes.long() - 1
    table_start = (last_index + 1).cumsum(0) - last_index - 1
    position = u.clamp_min(0).minimum(last_index.double())
    lower_index = u.nan_to_num(0.0).clamp_min(0).minimum(last_index.double()).long()
    lower = tables[table_start + lower_index]
    upper = tables[table_start + (lower_index + 1).minimum(last_index)]
    return (lower + (position - lower_index).float() * (upper - lower)).where(~u.isnan(), torch.nan)


def _compute_indicators(cells: Tensor, center: Tensor) -> Tensor:
    is_equal_in_float32 = (cells.float() == center.float()) & (center != center.floor())
    return ((cells == center) | is_equal_in_float32).float()


def featurize_cells(cells: np.ndarray, features: Features) -> tuple[Tensor, bool]:
    """Return `features(cells)`, computed by the fastest path, and whether any cell is infinite."""
    if len(cells) < MIN_KERNEL_ROWS:
        return features(torch.from_numpy(cells.astype(float))), bool(np.isinf(cells).any())
    from lvcnet.ops.numba.feature_kernel import compute_features

    # The result is column-major, which is also the fastest layout for the search kernel.
    out = np.empty((len(features.source), len(cells)), np.float32)
    arrays = features.to_arrays()

    def run_kernel(block: np.ndarray, is_transposed: bool, row_offset: int) -> bool:
        return compute_features(block, is_transposed, arrays, out, row_offset)

    has_infinite_cell = run_kernel_on_blocks(run_kernel, cells, work_per_row=40 * len(out))
    return torch.from_numpy(out.T), has_infinite_cell


def run_kernel_on_blocks(
    run_kernel: Callable[[np.ndarray, bool, int], bool], cells: Cells, work_per_row: int
) -> bool:
    """Call `run_kernel(block, is_transposed, row_offset)` on row blocks of `cells`, in parallel.

    Return whether any call returned True. `work_per_row` is as in `parallel_for_rows`.
    """
    block_rows = max(_BLOCK_CELLS // cells.shape[1], _MIN_BLOCK_ROWS)
    results = []

    def process_chunk(chunk_start: int, chunk_stop: int) -> None:
        for start in range(chunk_start, chunk_stop, block_rows):
            stop = min(start + block_rows, chunk_stop)
            results.append(run_kernel(*to_kernel_layout(cells[start:stop]), start))

    parallel_for_rows(process_chunk, len(cells), work_per_row)
    return any(results)


def to_kernel_layout(block: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return `block` or its transpose as C-contiguous, read-only float64, and `is_transposed`.

    Numba would otherwise compile one specialization for each array type.
    """
    is_transposed = block.strides[0] < block.strides[1]
    contiguous = np.ascontiguousarray(block.T if is_transposed else block, float).view()
    contiguous.setflags(write=False)
    return contiguous, is_transposed
