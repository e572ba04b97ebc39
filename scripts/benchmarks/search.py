"""Time `ops.nearest` against faiss, and `KNNLVC.predict` against a matrix multiplication."""

import argparse
from functools import partial

import faiss
import pandas as pd
import torch
from common import compute_geometric_mean, print_table, time_fastest_call

from lvcnet import KNNLVC, ops

# (centroids, features)
_CENTROID_SHAPES = [(40, 6), (416, 16), (416, 64), (2000, 120), (2048, 128)]
# Matrix multiplication is fastest in blocks whose output fits in the CPU cache.
_BLOCK_ROW_COUNT = 2000


def compare_with_faiss(n_rows: int) -> None:
    results = {}
    for n_centroids, n_features in _CENTROID_SHAPES:
        x, centroids = torch.randn(n_rows, n_features), torch.randn(n_centroids, n_features)
        index = faiss.IndexFlatL2(n_features)
        index.add(centroids.numpy())
        results[f"{n_centroids} x {n_features}"] = {
            "lvcnet, ms": 1e3 * time_fastest_call(partial(ops.nearest, x, centroids, 3)),
            "faiss, ms": 1e3 * time_fastest_call(partial(index.search, x.numpy(), 3)),
        }
    table = pd.DataFrame(results).T
    table["speedup"] = table["faiss, ms"] / table["lvcnet, ms"]
    print_table(f"{n_rows:,} rows, k = 3", table, 2)
    print(f"\ngeometric mean speedup: {compute_geometric_mean(table['speedup']):.1f}")


def compare_with_matmul(n_rows: int) -> None:
    x, network = torch.randn(n_rows, 64), KNNLVC(64, 26, 16, k=2).requires_grad_(False)
    output = torch.empty(_BLOCK_ROW_COUNT, len(network.centroids))

    def multiply_blocks() -> None:
        for block in x.split(_BLOCK_ROW_COUNT):
            torch.mm(block, network.centroids.T, out=output[: len(block)])

    seconds = time_fastest_call(partial(network.predict, x))
    ratio = seconds / time_fastest_call(multiply_blocks)
    print(f"\nKNNLVC.predict, 416 x 64: {1e3 * seconds:.1f} ms, {ratio:.2f}x the time of torch.mm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rows", type=int, nargs="+", default=[100_000, 3000, 300], help="the batch sizes"
    )
    options = parser.parse_args()
    torch.manual_seed(0)
    for n_rows in options.rows:
        compare_with_faiss(n_rows)
    compare_with_matmul(max(options.rows))


if __name__ == "__main__":
    main()
