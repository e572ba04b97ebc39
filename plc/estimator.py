"""The piecewise linear classifier as a scikit-learn estimator."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from lvcnet.estimators.base import Classifier
from lvcnet.estimators.parameters import with_settings
from lvcnet.io.writing import escape_control_characters
from plc.module import PiecewiseLinear
from plc.rules import build_plane_table, format_inequality, format_planes, format_rules
from plc.short_rules.module import Rules
from plc.short_rules.text import RuleFormatter


@with_settings("plc", "plc_rules")
class PiecewiseLinearClassifier(Classifier):
    """Piecewise linear classifier: hyperplanes, and a class label for each region between them.

    ``recipe="paper"`` is the method of Tenmoto, Kudo and Shimbo (1998), and ``"park_sklansky"`` is
    the earlier method that they compare it with. The default, ``"tuned"``, refines the hyperplanes
    by gradient descent. ``"rules"`` fits a few sparse hyperplanes that print as readable rules.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"age": list(range(20, 60)) * 5})
    >>> y = ["senior" if age > 40 else "junior" for age in X["age"]]
    >>> classifier = PiecewiseLinearClassifier(recipe="rules", teacher="none", random_state=0)
    >>> classifier.fit(X, y).predict(pd.DataFrame({"age": [25, 55]})).tolist()
    ['junior', 'senior']
    >>> classifier.n_hyperplanes_
    1
    """

    @property
    def _piecewise_network(self) -> PiecewiseLinear:
        network = self.module_
        assert isinstance(network, PiecewiseLinear)
        return network

    @property
    def n_hyperplanes_(self) -> int:
        """The number of hyperplanes."""
        return self._piecewise_network.n_planes

    @property
    def description_length_(self) -> float:
        """The description length of the training rows and the hyperplanes, in bits."""
        return float(self.model_.training.metadata["description_length"])

    @property
    def mdl_curve_(self) -> pd.DataFrame:
        """The result of the threshold search, with one row for each threshold.

        The columns are ``max_local_error``, ``n_hyperplanes`` and ``description_length``. The frame
        is empty if the recipe has no ``max_local_error`` setting.
        """
        return pd.DataFrame(self.model_.training.metadata.get("mdl_curve", []))

    @property
    def hyperplanes_(self) -> pd.DataFrame:
        """The coefficients in the units of the input columns, with one row for each hyperplane.

        A hyperplane's value is the sum of each coefficient times its term, plus ``"(constant)"``.
        """
        if isinstance(self._piecewise_network, Rules):
            return RuleFormatter(self.model_).build_plane_table()
        return build_plane_table(self._piecewise_network, self.model_.encoder)

    def rules(self) -> str:
        """Format the fitted model as text.

        Returns
        -------
        str
            The hyperplanes in the names and units of the input columns, one rule for each labeled
            region, and notes on how to evaluate the rules.
        """
        model = self.model_
        if isinstance(model.network, Rules):
            return RuleFormatter(model).format_rules()
        notes = [
            f"These rules give the likeliest class. In predictions, {line}."
            for line in model.describe_decision_rule()
        ]
        text = format_rules(self._piecewise_network, model.encoder, self.classes_)
        return "\n".join([*map(escape_control_characters, notes), text])

    def explain(self, X: Any) -> pd.DataFrame:
        """Return the region that determines each row's prediction, with its inequalities.

        Parameters
        ----------
        X : array-like or pandas.DataFrame of shape (n_samples, n_features)
            The rows to explain.

        Returns
        -------
        pandas.DataFrame
            One row for each row of ``X``. ``prediction`` is the predicted class, and ``region`` is
            the zero-based index of the rule. ``inequalities`` lists the inequalities of that region
            which the row satisfies, and ``crossed`` lists those which it violates.
        """
        model, network, rows = self.model_, self._piecewise_network, self.validate_rows(X)

        def locate_rows(x: torch.Tensor) -> torch.Tensor:
            predicted = model.predict_encoded(x)
            region_indices = network.find_nearest_region(x, predicted)
            is_satisfied = (network.compute_signed_distances(x) > 0) == (
                network.codes[region_indices] > 0
            )
            return torch.column_stack([predicted, region_indices, is_satisfied])

        locations = model.map_encoded(locate_rows, rows).numpy()
        predicted, region_indices = locations[:, 0], locations[:, 1]
        is_satisfied = locations[:, 2:] > 0
        frame = pd.DataFrame(
            {"prediction": self.classes_[predicted], "region": region_indices},
            index=rows.index if isinstance(rows, pd.DataFrame) else None,
        )
        if isinstance(network, Rules):
            formatter = RuleFormatter(model)
            conditions = {
                rule: formatter.format_conditions(rule, expand_sums=True)
                for rule in set(region_indices.tolist())
            }
            return frame.assign(
                inequalities=[list(conditions[rule]) for rule in region_indices.tolist()],
                crossed=[[] for _ in region_indices],
            )
        formulas = format_planes(network, model.encoder)
        texts = np.array(
            [format_inequality(formula, side) for side in (-1, 1) for formula in formulas], object
        )
        is_positive = (network.codes.cpu().numpy() > 0)[region_indices]
        text_indices = is_positive * len(formulas) + np.arange(len(formulas))
        return frame.assign(
            inequalities=_gather_lists(texts, text_indices, is_satisfied),
            crossed=_gather_lists(texts, text_indices, ~is_satisfied),
        )


def _gather_lists(texts: np.ndarray, indices: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return an object array whose element `i` is the list `texts[indices[i][mask[i]]]`."""
    selected, ends = texts[indices[mask]].tolist(), mask.sum(1).cumsum().tolist()
    return np.fromiter(map(selected.__getitem__, map(slice, [0, *ends], ends)), object, len(ends))
