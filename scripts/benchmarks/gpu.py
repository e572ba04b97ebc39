"""Time the fused search, `LVC.forward` and graphed steps against their alternatives, on CUDA."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from unittest import mock

import torch
from common import generate_mixed_table, time_call

from lvcnet import KNNLVC, SLPLVC, SLPLVCClassifier, ops
from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.datasets.training_data import TrainingData, ValidationSplit
from lvcnet.nn.lvc import LVC
from lvcnet.ops.triton import search as triton_search
from lvcnet.training.lightning.trainers import create_silent_trainer, run_trainer
from lvcnet.training.step_runner import OptimizerStepRunner
from lvcnet.training.tuned import TunedSLPLVC

_REPEAT_COUNT, _WARM_UP_ROWS = 10, 200


def measure_time_and_memory(function: Callable[[], object]) -> tuple[float, float]:
    """Return the minimum duration in milliseconds, and the peak additional GPU memory in MB."""
    durations, initial_bytes = [], torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    for _ in range(_REPEAT_COUNT):
        start = time.perf_counter()
        function()
        torch.cuda.synchronize()
        durations.append(time.perf_counter() - start)
    return 1e3 * min(durations), (torch.cuda.max_memory_allocated() - initial_bytes) / 1e6


def benchmark_search(n_rows: int) -> None:
    x, centroids = torch.randn(n_rows, 64, device="cuda"), torch.randn(416, 64, device="cuda")
    fused_ms, fused_mb = measure_time_and_memory(lambda: ops.nearest(x, centroids, 3))
    torch_ms, torch_mb = measure_time_and_memory(
        lambda: torch.cdist(x, centroids).topk(3, largest=False)
    )
    print(f"ops.nearest: {fused_ms:.2f} ms, {fused_mb:.0f} MB")
    print(f"cdist + topk: {torch_ms:.2f} ms, {torch_mb:.0f} MB")
    print(f"speedup: {torch_ms / fused_ms:.1f}x, with {fused_mb / torch_mb:.1%} of the memory")


@torch.no_grad()
def benchmark_forward(network: LVC, n_rows: int) -> None:
    """Time the logits of `network` with the Triton search and with the torch back end."""
    x = torch.randn(n_rows, network.in_features, device="cuda")
    compute_logits = partial(network.cuda(), x)
    fused_ms, fused_mb = measure_time_and_memory(compute_logits)
    if not triton_search.has_kernel(x):
        raise SystemExit("the Triton search is unavailable on this GPU, so all timings use torch")
    with mock.patch.object(triton_search, "has_kernel", return_value=False):
        torch_ms, torch_mb = measure_time_and_memory(compute_logits)
    print(
        f"{type(network).__name__}.forward: {fused_ms:.2f} ms and {fused_mb:.0f} MB fused, "
        f"{torch_ms:.2f} ms and {torch_mb:.0f} MB in torch, {torch_ms / fused_ms:.1f}x"
    )


def time_training_step(n_rows: int, step_count: int, *, use_graphs: bool) -> float:
    """Train an SLP-LVC, and return the mean duration of an optimizer step in milliseconds."""
    n_features, n_classes = 16, 26
    x = torch.randn(n_rows, n_features)
    y = (x @ torch.randn(n_features, n_classes)).argmax(1)
    rows = LabeledTensors(x, y, torch.ones(n_rows))
    task = TrainingData(rows, ValidationSplit(n_rows * 14 // 15), n_classes, seed=0)
    module = TunedSLPLVC(steps=step_count, max_epochs=4, use_all_rows=False).module(task)
    OptimizerStepRunner.use_graphs = use_graphs
    with create_silent_trainer("cuda") as trainer:
        start = time.perf_counter()
        run_trainer(trainer, module, None)
        torch.cuda.synchronize()
    return 1e3 * (time.perf_counter() - start) / step_count


def time_default_fit(n_rows: int, device: str) -> float:
    """Return the seconds of a default fit, teacher included, on a generated table."""
    classifier = SLPLVCClassifier(device=device, random_state=0)
    return time_call(partial(classifier.fit, *generate_mixed_table(n_rows)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--search-rows", type=int, default=1_000_000)
    parser.add_argument("--train-rows", type=int, default=60_000)
    parser.add_argument("--steps", type=int, default=2000, help="optimizer steps per fit")
    parser.add_argument("--fit-rows", type=int, default=100_000, help="0 skips the default fit")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark requires a CUDA GPU, but torch finds none")
    print(torch.cuda.get_device_name())
    benchmark_search(options.search_rows)
    benchmark_forward(KNNLVC(64, 26, 16, k=2), options.search_rows)
    benchmark_forward(
        SLPLVC(16, 26, perceptrons=64, centroids_per_class=16, k=1), options.search_rows
    )
    time_training_step(options.train_rows, options.steps, use_graphs=True)  # warm-up
    eager_ms = time_training_step(options.train_rows, options.steps, use_graphs=False)
    graphed_ms = time_training_step(options.train_rows, options.steps, use_graphs=True)
    print(
        f"step: {graphed_ms:.2f} ms graphed, {eager_ms:.2f} ms eager, {eager_ms / graphed_ms:.1f}x"
    )
    if options.fit_rows:
        for device in "cpu", "cuda":
            time_default_fit(_WARM_UP_ROWS, device)
        cpu_seconds, gpu_seconds = (
            time_default_fit(options.fit_rows, name) for name in ("cpu", "cuda")
        )
        speedup = cpu_seconds / gpu_seconds
        print(
            f"fit: {gpu_seconds:.1f} s on the GPU, {cpu_seconds:.1f} s on the CPU, {speedup:.1f}x"
        )


if __name__ == "__main__":
    main()
