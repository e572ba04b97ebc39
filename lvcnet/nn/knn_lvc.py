"""The kNN-LVC module, from section 2 of Mora-Jimenez et al."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from lvcnet.errors import InputError
from lvcnet.nn.lvc import LVC


class KNNLVC(LVC):
    """A trainable k-nearest-centroid classifier, used alone or as the head of a network.

    It maps inputs of shape ``(batch, in_features)`` to logits of shape ``(batch, n_classes)``.

    Parameters
    ----------
    in_features : int
        The number of input features.
    n_classes : int
        The number of classes, at least 2.
    centroids_per_class : int or sequence of int, default=16
        The number of centroids of every class, or one count for each class.
    k : int, default=2
        The number of nearest centroids that vote, at most the total number of centroids.
    scale : float, default=5.0
        The positive factor that converts scores to logits.
    inactive_classes : sequence of int, default=()
        The indices of classes that have no training rows yet. They are never predicted.
    device : torch.device or str, optional
        The device of the parameters.
    dtype : torch.dtype, optional
        The floating-point type of the parameters.

    Attributes
    ----------
    centroids : torch.nn.Parameter of shape (n_centroids, in_features)
        The trainable centroids.
    labels : Tensor of shape (n_centroids,)
        A buffer with the class index of each centroid.

    Notes
    -----
    The logit of class ``c`` is ``scale * ((2 / N) * log(k_c) - log(d_c))``. ``N`` is the dimension
    of the centroids, ``k_c`` is the number of the class's centroids among the `k` nearest, and
    ``d_c`` is the squared distance to the farthest of those. A class with none among the `k`
    nearest uses its nearest centroid and ``k_c = 1``. The argmax is equation (1) of Mora-Jimenez
    et al., "Creating Modular-like Ensembles by Output Clustering".

    Examples
    --------
    >>> import torch
    >>> from lvcnet import KNNLVC
    >>> head = KNNLVC(8, 3, centroids_per_class=4, k=2)
    >>> head.centroids.shape
    torch.Size([12, 8])
    >>> head(torch.randn(5, 8)).shape
    torch.Size([5, 3])
    """

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        centroids_per_class: int | Sequence[int] = 16,
        k: int = 2,
        *,
        scale: float = 5.0,
        inactive_classes: Sequence[int] = (),
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(
            in_features,
            n_classes,
            in_features,
            centroids_per_class,
            k,
            scale,
            inactive_classes,
            device,
            dtype,
        )
        self.reset_parameters()

    @classmethod
    def from_centroids(
        cls, centroids: Tensor, labels: Tensor, k: int = 2, *, scale: float = 5.0
    ) -> Self:
        """Construct a classifier from existing centroids.

        Parameters
        ----------
        centroids : Tensor of shape (n_centroids, in_features)
            The centroids, which are copied. They determine the module's device and, if they are
            floating-point, its dtype.
        labels : Tensor of shape (n_centroids,)
            Their class indices, in any order. Every index from 0 to the maximum must occur.
        k : int, default=2
            The number of nearest centroids that vote.
        scale : float, default=5.0
            The positive factor that converts scores to logits.

        Returns
        -------
        KNNLVC
            A new module with the centroids in the same order.

        Examples
        --------
        >>> import torch
        >>> from lvcnet import KNNLVC
        >>> head = KNNLVC.from_centroids(torch.tensor([[0.0], [4.0]]), torch.tensor([0, 1]), k=1)
        >>> head.predict(torch.tensor([[1.0], [3.0]]))
        tensor([0, 1])
        """
        centroids, labels = torch.as_tensor(centroids), torch.as_tensor(labels)
        if centroids.ndim != 2 or labels.shape != centroids.shape[:1]:
            raise InputError(
                "centroids and labels must have shapes (n_centroids, in_features) and "
                f"(n_centroids,), got {tuple(centroids.shape)} and {tuple(labels.shape)}"
            )
        classes, counts = labels.unique(return_counts=True)
        if classes.tolist() != list(range(len(classes))):
            raise InputError(f"labels must be consecutive integers from 0, got {classes.tolist()}")
        dtype = centroids.dtype if centroids.is_floating_point() else None
        head = cls(
            centroids.shape[1],
            len(classes),
            counts.tolist(),
            k,
            scale=scale,
            device=centroids.device,
            dtype=dtype,
        )
        head.load_state_dict({"centroids": centroids, "labels": labels})
        return head
