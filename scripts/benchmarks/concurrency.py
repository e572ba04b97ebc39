"""Time two concurrent fits against one, in separate processes with default thread counts."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.synchronize import Barrier

from common import TUNED_MODELS, create_classifier, time_call
from sklearn.datasets import make_classification

_WARM_UP_STEP_COUNT = 20
_barrier: Barrier  # set in each worker, since a barrier cannot be pickled as a task's argument


def initialize_worker(barrier: Barrier) -> None:
    global _barrier
    _barrier = barrier


def time_fit(name: str, options: argparse.Namespace, *, synchronize: bool) -> float:
    """Return the seconds of one fit. With `synchronize`, wait for the other worker first."""
    x, y = make_classification(options.rows, 30, n_informative=10, n_classes=5, random_state=0)
    # A warm-up fit excludes imports and JIT compilation from the measurement.
    create_classifier(name, 0, distill=False).set_params(steps=_WARM_UP_STEP_COUNT).fit(x, y)
    classifier = create_classifier(name, 0, distill=False).set_params(steps=options.steps)
    if synchronize:
        _barrier.wait()
    return time_call(partial(classifier.fit, x, y))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=TUNED_MODELS, default=TUNED_MODELS)
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--steps", type=int, help="optimizer steps per fit (default: automatic)")
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, context, initialize_worker, (context.Barrier(2),)) as executor:
        for name in options.models:
            single_seconds = executor.submit(time_fit, name, options, synchronize=False).result()
            futures = [executor.submit(time_fit, name, options, synchronize=True) for _ in range(2)]
            concurrent_seconds = max(future.result() for future in futures)
            print(
                f"{name}: {single_seconds:.2f} s alone, {concurrent_seconds:.2f} s concurrently, "
                f"{concurrent_seconds / single_seconds:.2f}x"
            )


if __name__ == "__main__":
    main()
