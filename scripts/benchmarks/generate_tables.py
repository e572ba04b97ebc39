"""Write synthetic tables that favor boosting: sharp thresholds, and naturally repeating rows."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

Table = tuple[np.ndarray, np.ndarray]


def generate_rules(rng: np.random.Generator) -> Table:
    """Three conjunctions of two thresholds each, with 2% of the labels flipped."""
    n_rows = 6000
    parts = rng.normal(size=(n_rows, 5)), rng.lognormal(size=(n_rows, 4))
    x = np.hstack([*parts, rng.integers(60, size=(n_rows, 3))]).round(3)
    is_above = x > np.diag(np.quantile(x, rng.uniform(0.45, 0.75, 12), axis=0))
    y = is_above[:, rng.permutation(12)[:6].reshape(3, 2)].all(2).any(1)
    return x, y ^ (rng.random(n_rows) < 0.02)


def generate_tree(rng: np.random.Generator) -> Table:
    """A decision tree of depth 4 with three classes, and 3% random labels."""
    n_rows = 9000
    x, nodes = (100 * rng.random((n_rows, 10))).round(2), np.zeros(n_rows, int)
    columns, thresholds = rng.integers(8, size=15), rng.uniform(25, 75, 15)
    for _ in range(4):
        nodes = 2 * nodes + 1 + (x[np.arange(n_rows), columns[nodes]] > thresholds[nodes])
    y = rng.permutation(np.arange(16) % 3)[nodes - 15]
    return x, np.where(rng.random(n_rows) < 0.03, rng.integers(3, size=n_rows), y)


def generate_steps(rng: np.random.Generator) -> Table:
    """Log-odds that are a sum of step functions of skewed columns."""
    x = rng.gamma(2, 50, (4500, 12)).round(1)
    steps = x[:, :6] > np.quantile(x, rng.uniform(0.1, 0.9, 6))
    logits = (steps - steps.mean(0)) @ rng.choice([-4.0, 4.0], 6)
    return x, rng.random(len(x)) < expit(logits)


def generate_repeats(rng: np.random.Generator) -> Table:
    """260 distinct rows with unequal frequencies, each with a class probability of its own."""
    profiles = rng.integers(3, size=(260, 8))
    logits = 1.8 * (profiles[:, 0] - 1) + 3 * rng.normal(size=260)
    rows = rng.choice(260, 1500, p=rng.dirichlet(np.full(260, 0.6)))
    return profiles[rows], rng.random(len(rows)) < expit(logits[rows])


def generate_repeated_measurements(rng: np.random.Generator) -> Table:
    """300 distinct rows of rounded measurements in three classes, with 10% random labels."""
    profiles = (10 * rng.normal(size=(300, 6))).round()
    labels = np.digitize(profiles[:, :2].sum(1) + 10 * rng.normal(size=300), [-8, 8])
    rows = rng.integers(300, size=1100)
    is_random = rng.random(len(rows)) < 0.1
    return profiles[rows], np.where(is_random, rng.integers(3, size=len(rows)), labels[rows])


GENERATORS: dict[str, Callable[[np.random.Generator], Table]] = {
    "rules": generate_rules,
    "tree": generate_tree,
    "steps": generate_steps,
    "repeats": generate_repeats,
    "measurements": generate_repeated_measurements,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="the output directory, for accuracy.py")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    for name, generate_table in GENERATORS.items():
        x, y = generate_table(np.random.default_rng(options.seed))
        frame, n_train = (
            pd.DataFrame(x).add_prefix("x").assign(label=y.astype(int)),
            2 * len(y) // 3,
        )
        for part, rows in ("train", frame[:n_train]), ("test", frame[n_train:]):
            rows.to_csv(options.directory / f"{name}.{part}.csv.gz", index=False)


if __name__ == "__main__":
    main()
