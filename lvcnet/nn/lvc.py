"""The Learning Vector Classifier, the base class of `KNNLVC` and `SLPLVC`."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lvcnet import ops
from lvcnet.errors import check_integer, check_parameter
from lvcnet.nn import rule
from lvcnet.nn.discriminant import compute_discriminant
from lvcnet.nn.network import Network
from lvcnet.ops.head_spec import MAX_SQUARED_DISTANCE, ArrayViews, CentroidHead, is_cpu_float32

_BLOCK_ROWS = 16_384
_NO_RAMPS = np.zeros(0, np.int64), np.zeros((0, 2), np.float32)


class LVC(Network):
    """Classifies by equation (1), with labeled centroids in the output space of `embed_rows`."""

    labels: Tensor
    active: Tensor | None  # an (n_classes,) mask, or None if all classes are active

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        n_dimensions: int,
        centroids_per_class: int | Sequence[int],
        k: int,
        scale: float,
        inactive_classes: Sequence[int],
        device: torch.device | str | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__(in_features, n_classes)
        counts = centroids_per_class
        counts = list(counts) if isinstance(counts, Sequence) else [counts] * n_classes
        length_rule = f"an integer or a sequence of length n_classes={n_classes}"
        check_parameter(len(counts) == n_classes, "centroids_per_class", length_rule, counts)
        for count in counts:
            check_integer("centroids_per_class", count)
        check_integer("k", k)
        n_centroids = sum(counts)
        check_parameter(k <= n_centroids, "k", f"at most the number of centroids, {n_centroids}", k)
        check_parameter(scale > 0, "scale", "positive", scale)
        self.k, self.scale = int(k), float(scale)
        self.centroids_per_class = [int(count) for count in counts]
        self.centroids = nn.Parameter(
            torch.empty(n_centroids, n_dimensions, device=device, dtype=dtype)
        )
        labels = [label for label, count in enumerate(counts) for _ in range(count)]
        self.register_buffer("labels", torch.tensor(labels, device=device))
        self.register_buffer("active", None, persistent=False)
        self.set_inactive_classes(inactive_classes)

    def set_inactive_classes(self, classes: Sequence[int]) -> None:
        """Exclude the centroids of `classes`, which have no training rows yet, from searches."""
        self.inactive_classes = sorted({int(label) for label in classes})
        is_active = [label not in self.inactive_classes for label in range(self.n_classes)]
        is_valid = any(is_active) and is_active.count(False) == len(self.inactive_classes)
        subset_rule = f"a proper subset of the class indices 0 to {self.n_classes - 1}"
        check_parameter(is_valid, "inactive_classes", subset_rule, classes)
        self.active = None if all(is_active) else torch.tensor(is_active, device=self.labels.device)

    def get_active_centroid_mask(self) -> Tensor:
        """Return an (n_centroids,) mask that is False for the centroids of inactive classes."""
        return self.labels >= 0 if self.active is None else self.active[self.labels]

    def reset_parameters(self) -> None:
        """Draw normally distributed centroids with a norm of about 1."""
        nn.init.normal_(self.centroids, std=self.centroids.shape[1] ** -0.5)

    def get_config(self) -> dict[str, Any]:
        counts = self.centroids_per_class
        return super().get_config() | {
            "centroids_per_class": counts[0] if len(set(counts)) == 1 else counts,
            "k": self.k,
            "scale": self.scale,
            **({"inactive_classes": self.inactive_classes} if self.inactive_classes else {}),
        }

    def get_layer(self) -> ops.Layer | None:
        """Return the layer that maps rows to the centroid space, or None for the identity."""
        return None

    @cached_property
    def _array_views(self) -> ArrayViews:
        return ArrayViews()

    def get_head_spec(self) -> CentroidHead | None:
        if not is_cpu_float32(parameter := self.centroids):
            return None
        get_array, layer = self._array_views.get_array, self.get_layer()
        centroids, labels = get_array("centroids", parameter), get_array("labels", self.labels)
        if self.inactive_classes:
            active_mask = self.get_active_centroid_mask().numpy()
            centroids, labels = centroids[active_mask], labels[active_mask]
        if layer is None:
            weight, bias, tanh = centroids[:0], np.zeros(0, np.float32), False
        else:
            weight, bias = get_array("weight", layer.weight), get_array("bias", layer.bias)
            tanh = layer.tanh
        if layer is None or layer.ramps is None:
            sources, edges = _NO_RAMPS
        else:
            sources = get_array("sources", layer.ramps.sources)
            edges = get_array("edges", layer.ramps.edges)
        k = min(self.k, len(labels))
        return CentroidHead(weight, bias, sources, edges, tanh, centroids, labels, k, self.scale)

    def embed_rows(self, x: Tensor) -> Tensor:
        """Map `x` to the centroid space, with shape (batch, n_dimensions)."""
        layer = self.get_layer()
        return x if layer is None else layer(x)

    def search_centroids(self, x: Tensor, k: int, keep: Tensor | None = None) -> ops.Neighbors:
        """Return each row's `k` nearest centroids, followed by its nearest of each class."""
        if self.active is not None:
            active_mask = self.get_active_centroid_mask()
            keep = active_mask if keep is None else active_mask & keep
        neighbors = ops.search_neighbors(
            x,
            self.centroids,
            k,
            labels=self.labels,
            n_classes=self.n_classes,
            keep_mask=keep,
            layer=self.get_layer(),
        )
        if self.active is None:
            return neighbors
        is_neighbor_active = self.active[self.labels[neighbors.indices[:, :k]]]
        is_active = torch.cat([is_neighbor_active, self.active.expand(x.shape[0], -1)], 1)
        distances = neighbors.distances.masked_fill(~is_active, MAX_SQUARED_DISTANCE)
        return neighbors._replace(distances=distances)

    def count_votes(self, x: Tensor, keep: Tensor | None = None) -> rule.Votes:
        """Return each class's vote count, deciding distance and deciding centroid."""
        return rule.count_votes(self.search_centroids(x, self.k, keep), self.labels, self.k)

    def forward(self, x: Tensor, keep: Tensor | None = None) -> Tensor:
        """Compute logits whose argmax is the paper's classification rule, equation (1).

        Parameters
        ----------
        x : Tensor of shape (batch, in_features)
            The input rows.
        keep : Tensor of shape (n_centroids,), optional
            A boolean mask of the centroids to use, for example for centroid dropout. It must
            select at least `k` centroids, including one or more of every class.

        Returns
        -------
        Tensor of shape (batch, n_classes)
            The logits. They are finite even for a row that coincides with a centroid.
        """
        if self.k == 1:  # the vote counts contribute log(1) = 0
            distances = self.search_centroids(x, 0, keep).distances
            logits = -self.scale * rule.compute_log_distance(distances)
        else:
            votes = self.count_votes(x, keep)
            logits = self.scale * rule.compute_scores(votes, self.centroids.shape[1])
        return logits.to(torch.promote_types(x.dtype, self.centroids.dtype))

    @torch.no_grad()
    def predict(self, x: Tensor) -> Tensor:
        """Predict the class with the highest logit, without tracking gradients.

        For ``k <= 2`` this is always the class of the nearest centroid.

        Parameters
        ----------
        x : Tensor of shape (batch, in_features)
            The input rows.

        Returns
        -------
        Tensor of shape (batch,)
            The int64 class indices.
        """
        if self.active is not None:
            return self(x).argmax(1)
        k = self.k if self.k > 2 else 1
        distances, indices = ops.search_neighbors(x, self.centroids, k, layer=self.get_layer())
        if k == 1:
            # Advanced indexing would leave torch threads busy-waiting during the next search.
            return self.labels.index_select(0, indices[:, 0])
        # A class with no vote cannot win, so only the classes of the k nearest are scored.
        classes = self.labels[indices]
        same_class = classes[:, :, None] == classes[:, None]
        votes = rule.Votes(same_class.sum(2), (same_class * distances[:, None]).amax(2), indices)
        scores = rule.compute_scores(votes, self.centroids.shape[1])
        return torch.where(scores == scores.amax(1, True), classes, self.n_classes - 1).amin(1)

    def compute_margin(
        self, x: Tensor, classes: Tensor, decide_classes: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the margin as a difference of squared distances, and the predicted class.

        A difference of logits depends on the ratio of the distances, which also decreases when a
        row moves past its centroid, away from the decision boundary.
        """
        logits, class_column = self(x), classes[:, None]
        squared_distances = (logits / -self.scale).exp()
        min_other_distance = squared_distances.scatter(1, class_column, torch.inf).amin(1)
        margins = min_other_distance - squared_distances.gather(1, class_column)[:, 0]
        return margins, decide_classes(logits)

    def compute_nearest_distance(self, logits: Tensor) -> Tensor:
        """Return the distance to the deciding centroid, slightly reduced by each extra vote."""
        return (logits.amax(1) / (-2 * self.scale)).exp()

    def discriminant(self, x: Tensor, y: Tensor, *, detach_centroids: bool = False) -> Tensor:
        """Compute the paper's discriminant D, equation (2), which its training maximizes.

        D compares a row's true class with the highest-scoring other class. Its backward pass
        implements the paper's equations (5) and (7), which differ from the exact gradient.

        Parameters
        ----------
        x : Tensor of shape (batch, in_features)
            The input rows.
        y : Tensor of shape (batch,)
            The true class indices.
        detach_centroids : bool, default=False
            Whether the backward pass skips the gradient of the centroids.

        Returns
        -------
        Tensor of shape (batch,)
            D, which is positive for a correctly classified row.

        Examples
        --------
        >>> import torch
        >>> from lvcnet import KNNLVC
        >>> head = KNNLVC.from_centroids(torch.tensor([[0.0], [4.0]]), torch.tensor([0, 1]))
        >>> head.discriminant(torch.tensor([[1.0], [3.0]]), torch.tensor([0, 0])).tolist()
        [8.0, -8.0]
        """
        keep_mask = None if self.active is None else self.get_active_centroid_mask()
        centroids = self.centroids.detach() if detach_centroids else self.centroids
        return compute_discriminant(
            self.embed_rows(x), y, centroids, self.labels, self.n_classes, self.k, keep_mask
        )

    @torch.no_grad()
    def initialize(self, x: Tensor, y: Tensor, *, generator: torch.Generator | None = None) -> Self:
        """Initialize each class's centroids by k-means on its rows, and activate all classes.

        This is optional: the module also trains from its random initialization.

        Parameters
        ----------
        x : Tensor of shape (n_rows, in_features)
            The training rows.
        y : Tensor of shape (n_rows,)
            Their class indices. Every class must occur.
        generator : torch.Generator, optional
            A CPU random number generator. The default is torch's global generator.

        Returns
        -------
        Self
            This module, modified in place.
        """
        z = self.embed_rows(x).to(torch.promote_types(self.centroids.dtype, torch.float32))
        self.centroids.copy_(ops.fit_kmeans_per_class(z, y, self.labels, generator=generator))
        self.set_inactive_classes([])
        return self

    @torch.no_grad()
    def find_nearest_rows(self, x: Tensor, n_neighbors: int, y: Tensor | None = None) -> Tensor:
        """Return the (n_centroids, n_neighbors) indices of the rows nearest to each centroid.

        With `y`, only rows of the centroid's class are candidates, and -1 means that there is none.
        """
        if y is None and n_neighbors <= len(x) <= _BLOCK_ROWS:  # there are no results to merge
            return ops.nearest(self.centroids, self.embed_rows(x), n_neighbors).indices
        nearest_rows = self.labels.new_full((len(self.labels), n_neighbors), -1)
        groups = [(self.labels >= 0, torch.arange(len(x), device=x.device))]
        if y is not None:
            groups = [(self.labels == label, (y == label).nonzero()[:, 0]) for label in y.unique()]
        for centroid_mask, row_indices in groups:
            centroids, block_results = self.centroids[centroid_mask], []
            for block in row_indices.split(_BLOCK_ROWS):
                k = min(n_neighbors, len(block))
                neighbors = ops.nearest(centroids, self.embed_rows(x[block]), k)
                block_results.append((neighbors.distances, block[neighbors.indices]))
            distances, indices = (torch.cat(parts, 1) for parts in zip(*block_results, strict=True))
            # With fewer than `n_neighbors` candidates, the ranks wrap around and rows repeat.
            ranks = torch.arange(n_neighbors, device=x.device) % indices.shape[1]
            order = distances.argsort(dim=1, stable=True)
            nearest_rows[centroid_mask] = indices.gather(1, order[:, ranks])
        return nearest_rows

    @torch.no_grad()
    def find_dead_centroids(self, x: Tensor, y: Tensor) -> Tensor:
        """Return a mask of the centroids that are not the nearest same-class centroid of any row.

        The mask has shape (n_centroids,), and is False for classes that are absent from `y`.
        """
        assignments = self.search_centroids(x, 0).indices.gather(1, y[:, None])[:, 0]
        row_counts = torch.bincount(assignments, minlength=len(self.labels))
        return (row_counts == 0) & torch.isin(self.labels, y)

    def anchors(self, x: Tensor, y: Tensor | None = None) -> Tensor:
        """Compute the mean, in the input space, of each centroid's two nearest rows.

        This is the first step of the paper's repositioning. Call it before updating the
        perceptrons, and pass the result to `reposition` afterward.

        Parameters
        ----------
        x : Tensor of shape (n_rows, in_features)
            The training rows. Distances are measured in the centroid space.
        y : Tensor of shape (n_rows,), optional
            Their class indices. If provided, a centroid uses only rows of its class. The anchors
            of a class that is absent from `y` are meaningless: exclude them in `reposition`.

        Returns
        -------
        Tensor of shape (n_centroids, in_features)
            One anchor for each centroid.
        """
        return x[self.find_nearest_rows(x, 2, y)].mean(1)

    @torch.no_grad()
    def reposition(self, anchors: Tensor, only: Tensor | None = None) -> None:
        """Set the centroids, in place, to the current embeddings of their anchors.

        This is the second step of the paper's repositioning.

        Parameters
        ----------
        anchors : Tensor of shape (n_centroids, in_features)
            The result of the `anchors` method from before the perceptrons were updated.
        only : Tensor of shape (n_centroids,), optional
            A boolean mask of the centroids to update. The default is all of them.

        Examples
        --------
        >>> import torch
        >>> from lvcnet import SLPLVC
        >>> network = SLPLVC(8, 3, perceptrons=6)
        >>> anchors = network.anchors(torch.randn(100, 8))
        >>> network.linear.reset_parameters()  # any update of the perceptrons
        >>> network.reposition(anchors)
        >>> torch.equal(network.centroids, network.linear(anchors).tanh())
        True
        """
        z = self.embed_rows(anchors)
        self.centroids.copy_(z if only is None else z.where(only[:, None], self.centroids))
