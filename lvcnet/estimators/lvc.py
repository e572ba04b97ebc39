"""The scikit-learn estimators for kNN-LVC and SLP-LVC."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch

from lvcnet.datasets.dataset import Dataset
from lvcnet.datasets.seen_rows import SeenRows, compute_row_keys
from lvcnet.errors import InputError
from lvcnet.estimators.base import Classifier
from lvcnet.estimators.inputs import to_column_role, to_labels, to_sample_weights
from lvcnet.estimators.parameters import with_settings
from lvcnet.nn import LVC, rule
from lvcnet.parsing.labels import NO_LABEL, find_class_indices
from lvcnet.parsing.quoting import quote_values
from lvcnet.parsing.records import fill_masked


class _LVCClassifier(Classifier):
    """Base class of the estimators whose network has centroids."""

    __metadata_request__partial_fit: ClassVar[dict[str, bool]] = {"groups": True}

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, *, groups: Any = None
    ) -> Self:
        """Update the model with a batch of rows.

        On an unfitted estimator, this trains as `fit` does, and determines the column encoding and
        the classes, so the first batch should be representative. Each later call trains for one
        epoch on the labels of its batch, without a teacher. Only rows and groups that the model is
        known not to have trained on can tighten the `target_error` bound.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The batch, in any form that `fit` accepts.
        y : array-like of shape (n_samples,)
            The class labels. Rows with a missing label are dropped.
        classes : array-like of shape (n_classes,), default=None
            All class labels, including those that first occur in a later batch. In the first call,
            None selects the labels in `y`. In a later call, it must be None or match `classes_`.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative row weights. Rows with weight 0 are dropped.
        groups : array-like of shape (n_samples,) or str, default=None
            The group of each row, or the name of a column of `X`, as in `fit`. Equal values in
            different calls are one group. None selects the group column of earlier calls, if any.

        Returns
        -------
        self : object
            The updated estimator.
        """
        from lvcnet.training.partial_fit import build_update_batch, update_model

        if self.get_params(deep=False)["max_bytes"] or (
            hasattr(self, "classes_") and self.model_.is_quantized
        ):
            raise InputError(
                "partial_fit does not support max_bytes, because a pruned and quantized model "
                "cannot be trained further. Call fit with all rows"
            )
        if not hasattr(self, "classes_"):
            class_labels = np.asarray(fill_masked(y if classes is None else classes)).ravel()
            data, has_column_names = self._build_dataset(
                X, y, sample_weight, classes=class_labels, groups=groups
            )
            return self._fit_dataset(data, has_column_names)
        model, rows = self.model_, self.validate_rows(X)
        class_labels = model.classes if classes is None else np.asarray(classes)
        class_indices = set(find_class_indices(class_labels, model.classes)) - {NO_LABEL}
        if class_indices != set(range(len(model.classes))):
            raise InputError(
                f"classes must match the fitted classes [{quote_values(model.classes.tolist())}], "
                f"got [{quote_values(classes)}]"
            )
        labels, weights = to_labels(y, rows), to_sample_weights(sample_weight, len(rows))
        group_role = to_column_role(groups, "groups", len(rows))
        batch = build_update_batch(model, rows, labels, weights, group_role)
        self._run_training(partial(update_model, model), batch, model.schema.has_column_names)
        return self

    def prototypes(self) -> pd.DataFrame:
        """Summarize the training rows that are assigned to each centroid.

        A centroid with fewer than five rows is summarized by the rows for which it is the best
        centroid of their true class. If those are also fewer than five, its input columns are
        missing, so that the model file discloses no training row.

        Returns
        -------
        DataFrame
            One row for each centroid, in the order of ``module_.centroids``, with these columns:

            - ``"(class)"``: the centroid's class.
            - ``"(share)"``: the fraction of the training rows that are assigned to it.
            - ``"(accuracy)"``: the fraction of those rows that have its class.
            - ``"(sets it apart)"``: up to three values that distinguish those rows, as text.
            - Each input column that the model uses: the rounded median, or the most frequent
              category if at least a third of the rows have it.

        Raises
        ------
        InputError
            If the model was loaded from a format 1 file, which has no centroid summaries.
        """
        model, network = self._fitted_model, self.module_
        assert isinstance(network, LVC)
        profiles, marginals = model.inspection.prototypes, model.inspection.marginals
        if profiles is None or marginals is None:
            raise InputError(
                "prototypes requires centroid summaries, which a format 1 model file does not "
                "have. Retrain the model"
            )
        labels = model.classes[network.labels.cpu().numpy()]
        importances = model.inspection.importances.numpy()
        return profiles.to_frame(model.encoder.columns, marginals, importances, labels)

    def explain(self, X: Any) -> pd.DataFrame:
        """Find the centroid that determines each prediction, and that of the runner-up class.

        Parameters
        ----------
        X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
            The input rows, in any form that `predict` accepts.

        Returns
        -------
        DataFrame of shape (n_samples, 10)
            One row for each input row, with these columns:

            - ``prediction``: the class that `predict` returns.
            - ``centroid``: the index of its centroid in ``module_.centroids``.
            - ``training_row``: the zero-based position of the training row of that class that is
              nearest to the centroid, or -1 if the class has no rows.
            - ``distance``: the Euclidean distance to the centroid, in the space of the centroids.
            - ``votes``: the number of centroids of that class among the `k` nearest.
            - ``rival``, ``rival_centroid``, ``rival_training_row``, ``rival_distance`` and
              ``rival_votes``: the same values for the best of the other classes.

        See Also
        --------
        contributions : Attribute each prediction to the input columns.
        prototypes : Summarize the training rows of each centroid.
        """
        model, network, rows = self.model_, self.module_, self.validate_rows(X)
        assert isinstance(network, LVC)

        def gather_top_votes(x: torch.Tensor) -> torch.Tensor:
            """Return (rows, 2, 4): the index and `Votes` of the predicted and runner-up class."""
            votes = network.count_votes(x)
            scores = rule.compute_scores(votes, network.centroids.shape[1])
            is_argmax = model.decision_rule.is_argmax and not model.is_quantized
            predicted = (scores.argmax(1) if is_argmax else model.predict_encoded(x))[:, None]
            runner_up = scores.scatter(1, predicted, -torch.inf).argmax(1, True)
            top_classes = torch.cat([predicted, runner_up], 1)
            vote_fields = [field.gather(1, top_classes).cpu().double() for field in votes]
            return torch.stack([top_classes.cpu(), *vote_fields], 2)

        top_votes = model.map_encoded(gather_top_votes, rows).numpy()
        source_rows, columns = model.inspection.source_rows.numpy(), {}
        for rank, (class_column, prefix) in enumerate([("prediction", ""), ("rival", "rival_")]):
            class_indices, vote_counts, squared_distances, centroid_indices = top_votes[:, rank].T
            columns[class_column] = self.classes_[class_indices.astype(int)]
            columns[f"{prefix}centroid"] = centroid_indices.astype(int)
            columns[f"{prefix}training_row"] = source_rows[centroid_indices.astype(int)]
            columns[f"{prefix}distance"] = np.sqrt(squared_distances)
            columns[f"{prefix}votes"] = vote_counts.astype(int)
        return pd.DataFrame(columns, index=rows.index if isinstance(rows, pd.DataFrame) else None)

    def _fit_dataset(
        self, data: Dataset, has_column_names: bool, start_time: float | None = None
    ) -> Self:
        model = super()._fit_dataset(data, has_column_names, start_time)._fitted_model
        row_keys = compute_row_keys(data, model.encoder.columns)
        seen_rows = SeenRows.create_empty().add_rows(data, row_keys)
        model.transient = replace(
            model.transient, is_incremental=data.schema.is_incremental, seen_rows=seen_rows
        )
        return self


@with_settings("knn_lvc")
class KNNLVCClassifier(_LVCClassifier):
    """kNN-LVC: a k-nearest-neighbor classifier over a small set of trained centroids.

    The centroids are in the space of the encoded input features. The estimator encodes text, dates
    and missing values itself. ``recipe="tuned"`` trains on mini-batches, by default with knowledge
    distillation from a teacher ensemble. ``recipe="paper"`` is the published algorithm.

    See Also
    --------
    lvcnet.SLPLVCClassifier : The same classifier on the outputs of a layer of perceptrons.
    lvcnet.KNNLVC : The torch module that this estimator trains.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from lvcnet import KNNLVCClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> classifier = KNNLVCClassifier(centroids_per_class=2, teacher="none", random_state=0)
    >>> classifier.fit(X, y).predict(X[:2])
    array([0, 0])
    >>> classifier.prototypes()["(class)"].tolist()
    [0, 0, 1, 1, 2, 2]
    """


@with_settings("slp_lvc")
class SLPLVCClassifier(_LVCClassifier):
    """SLP-LVC: a single layer of perceptrons, followed by a kNN-LVC classifier.

    The perceptrons and the centroids are trained together. The estimator encodes text, dates and
    missing values itself. ``recipe="tuned"`` trains on mini-batches, by default with knowledge
    distillation from a teacher ensemble. ``recipe="paper"`` is the published algorithm.

    See Also
    --------
    lvcnet.KNNLVCClassifier : Trained centroids without the layer of perceptrons.
    lvcnet.SLPLVC : The torch module that this estimator trains.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.model_selection import train_test_split
    >>> from lvcnet import SLPLVCClassifier
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    >>> classifier = SLPLVCClassifier(random_state=0).fit(X_train, y_train)
    >>> classifier.score(X_test, y_test) > 0.9
    True
    >>> classifier.predict_proba(X_test).shape
    (45, 3)
    """
