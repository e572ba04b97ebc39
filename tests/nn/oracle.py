"""A NumPy reference implementation of equations (1) to (7), for one row at a time."""

import numpy as np


def compute_perceptron_outputs(x, weight, bias):
    """Return the perceptrons' outputs, equation (3)."""
    return np.array([np.tanh(sum(w * x) + b) for w, b in zip(weight, bias, strict=True)])


def _count_votes(z, centroids, labels, k):
    """Return the k nearest indices, and dicts of each class's vote count and deciding centroid."""
    order = np.argsort([np.linalg.norm(z - centroid) for centroid in centroids], kind="stable")
    counts, deciding_indices = {}, {}
    for label in sorted(set(labels)):
        voters = [index for index in order[:k] if labels[index] == label]
        nearest_index = next(index for index in order if labels[index] == label)
        counts[label] = len(voters)
        deciding_indices[label] = voters[-1] if voters else nearest_index
    return order[:k], counts, deciding_indices


def predict_class(z, centroids, labels, k):
    """Apply equation (1) literally, including its N-th power."""
    _, counts, deciding_indices = _count_votes(z, centroids, labels, k)
    scores = {
        label: counts[label] / np.linalg.norm(z - centroids[index]) ** len(z)
        for label, index in deciding_indices.items()
    }
    return max(scores, key=scores.get)


def compute_discriminant(z, y, centroids, labels, k):
    """Return D of equation (2), and its gradients for `z` (5) and for `centroids` (7)."""
    neighbor_indices, counts, deciding_indices = _count_votes(z, centroids, labels, k)
    divisors = {label: max(count, 1) ** (2 / len(z)) for label, count in counts.items()}
    offsets = {label: z - centroids[index] for label, index in deciding_indices.items()}
    terms = {label: offset @ offset / divisors[label] for label, offset in offsets.items()}
    other_class = min((label for label in terms if label != y), key=terms.get)
    grad_z = np.zeros_like(z)
    if counts[y] and counts[other_class]:
        grad_z = 2 * (offsets[other_class] / divisors[other_class] - offsets[y] / divisors[y])
    grad_centroids = np.zeros_like(centroids)
    for index in neighbor_indices:
        label = labels[index]
        grad_centroids[index] = (2 if label == y else -2) * (z - centroids[index]) / divisors[label]
    return terms[other_class] - terms[y], grad_z, grad_centroids


def compute_weight_gradients(x, outputs, grad_outputs):
    """Return the gradients of the weights and biases, equations (4) and (6)."""
    grad_bias = grad_outputs * (1 - outputs**2)
    return np.outer(grad_bias, x), grad_bias
