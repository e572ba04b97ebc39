"""The paper's online updates, compiled because each row depends on the previous row's update."""

import numpy as np
from numba import njit

from lvcnet.ops.numba.compiling import cached_njit

Array = np.ndarray


@cached_njit(nogil=True, fastmath={"reassoc", "contract"})
def move_centroids(
    z: Array, y: Array, learning_rates: Array, order: Array, centroids: Array, labels: Array, k: int
) -> None:
    """Apply equations (7a) and (7b): gradient ascent on D for each row's k nearest centroids."""
    nearest, distances = np.zeros(k, np.int64), np.empty(k)
    for row in order:
        distances[:] = np.inf
        for centroid in range(len(centroids)):
            distance = z.dtype.type(0)
            for feature in range(z.shape[1]):
                distance += (z[row, feature] - centroids[centroid, feature]) ** 2
            rank = k
            while rank > 0 and distance < distances[rank - 1]:
                rank -= 1
            if rank < k:
                for index in range(k - 1, rank, -1):
                    nearest[index], distances[index] = nearest[index - 1], distances[index - 1]
                nearest[rank], distances[rank] = centroid, distance
        for rank in range(k):
            centroid = int(nearest[rank])
            count = 0
            for neighbor in nearest:
                count += labels[neighbor] == labels[centroid]
            step = 2 * learning_rates[row] / count ** (2 / z.shape[1])
            if labels[centroid] != y[row]:
                step = -step
            for feature in range(z.shape[1]):
                centroids[centroid, feature] += step * (
                    z[row, feature] - centroids[centroid, feature]
                )


@cached_njit(nogil=True)
def train_experts(
    x: Array,
    targets: Array,
    learning_rates: Array,
    order: Array,
    experts: Array,
    gate: Array,
    tanh: bool,
) -> None:
    """Take one gradient descent step on equation (8) for each row in `order`.

    Rows of `x` end in a 1 for the bias. `experts` is (experts, outputs, inputs), `gate` (experts,
    inputs).
    """
    n_experts, n_outputs, n_inputs = experts.shape
    outputs = np.empty((n_experts, n_outputs))
    prior, posterior = np.empty(n_experts), np.empty(n_experts)
    for row in order:
        for i in range(n_experts):
            prior[i] = posterior[i] = _compute_dot(gate[i], x[row])
            for j in range(n_outputs):
                total = _compute_dot(experts[i, j], x[row])
                outputs[i, j] = np.tanh(total) if tanh else total
                posterior[i] -= (targets[row, j] - outputs[i, j]) ** 2 / 2
        _apply_softmax(prior)
        _apply_softmax(posterior)
        for i in range(n_experts):
            for n in range(n_inputs):
                gate[i, n] += learning_rates[row] * (posterior[i] - prior[i]) * x[row, n]
            for j in range(n_outputs):
                derivative = 1 - outputs[i, j] ** 2 if tanh else 1.0
                step = (
                    learning_rates[row]
                    * posterior[i]
                    * (targets[row, j] - outputs[i, j])
                    * derivative
                )
                for n in range(n_inputs):
                    experts[i, j, n] += step * x[row, n]


@njit
def _compute_dot(left: Array, right: Array) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@njit
def _apply_softmax(values: Array) -> None:
    maximum = values.max()
    for index in range(len(values)):
        values[index] = np.exp(values[index] - maximum)
    values /= values.sum()
