"""The `rules` recipe: grow an oversized tree of sparse splits, then refine, prune and round it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field

from lvcnet.datasets.tensors import SoftTargetDataset
from lvcnet.datasets.training_data import TrainingData
from lvcnet.training.recipes.base import DistilledRecipe
from lvcnet.training.result import FitResult
from plc.builders import compute_description_length
from plc.scale import FeatureScale
from plc.short_rules.module import Rules
from plc.short_rules.rounding import RoundedPlane, round_splits
from plc.short_rules.rows import WeightedRows, compute_information_gain, compute_log_probabilities
from plc.short_rules.splits import SplitFinder
from plc.short_rules.terms import FeatureInfo
from plc.short_rules.tree import grow_tree, prune_tree, refine_splits

if TYPE_CHECKING:
    from lvcnet.training.lightning.recipe_module import LitFit

_DEFAULT_MAX_RULES, _RULE_LIMIT = 12, 256
# The tree grows up to this many rules beyond `max_rules`, since a weak split can enable a good one.
_MAX_EXTRA_RULES = 12
_REFINEMENT_PASSES = 2
_MAX_ROWS, _MIN_ROWS_PER_RULE = 60_000, 4
# The last pruning raises the minimum gain by this fraction of the tree's gain, up to a cap in nats.
_RELATIVE_GAIN_MARGIN, _MAX_GAIN_MARGIN = 0.003, 10.0
# In nats. It is low because soft targets are much less noisy than hard labels.
_DISTILLATION_MIN_GAIN = 0.3
# On hard labels, the best of n splits gains about this times log(n) by chance.
_CHANCE_GAIN_FACTOR = 2.5
# The `term_cost` and `category_cost` of `SplitFinder`.
_HARD_LABEL_COSTS, _DISTILLATION_COSTS = (0.02, 2.0), (0.005, 0.0)
# The pseudocount that smooths each rule's class probabilities, in rows.
_HARD_LABEL_PSEUDOCOUNT, _DISTILLATION_PSEUDOCOUNT = 3.0, 0.5


class RuleSet(NamedTuple):
    """The conditions of the fitted rules."""

    codes: np.ndarray  # (rules, planes) each rule's side of each plane, as in `Tree`
    planes: list[RoundedPlane]


@dataclass(frozen=True, kw_only=True)
class ShortRules(DistilledRecipe):
    """Fits a small oblique decision tree, whose leaves are the rules."""

    kind, name, scaling = "plc_rules", "rules", "plain"

    max_rules: Annotated[
        int | None,
        Field(
            description="Maximum number of rules. Automatic: the larger of 12 and two per class, "
            "at most 256.",
            ge=2,
            lt=_RULE_LIMIT + 1,
        ),
    ] = None
    max_terms: Annotated[
        int,
        Field(
            description="Maximum number of terms per hyperplane. A set of categories is one term.",
            ge=1,
        ),
    ] = 4

    def module(self, task: TrainingData) -> "LitFit":
        from plc.short_rules.lightning_module import LitRules

        return LitRules(self, task)

    def fit_rules(self, task: TrainingData) -> RuleSet:
        """Fit the rules, without using the validation rows."""
        encoder = task.origin.encoder
        assert encoder is not None
        rng = np.random.default_rng(task.seed)
        dataset = task.get_soft_target_dataset(all_rows=False)
        rows = _to_weighted_rows(dataset, task.n_train).subsample_rows(_MAX_ROWS, rng)
        real_rows = _get_real_rows(task).subsample_rows(_MAX_ROWS, rng)
        max_rules = self.max_rules or min(max(_DEFAULT_MAX_RULES, 2 * task.n_classes), _RULE_LIMIT)
        min_leaf_weight = min(_MIN_ROWS_PER_RULE, task.n_train / 10)
        costs = _DISTILLATION_COSTS if task.transfer_set else _HARD_LABEL_COSTS
        feature_info = FeatureInfo.from_encoder(encoder)
        finder = SplitFinder(feature_info, self.max_terms, *costs, min_leaf_weight, rng)
        chance_gain = _CHANCE_GAIN_FACTOR * np.log(task.n_train * task.n_features)
        min_gain = _DISTILLATION_MIN_GAIN if task.transfer_set else chance_gain

        tree = grow_tree(rows, finder, max_rules + min(max_rules, _MAX_EXTRA_RULES), min_gain / 2)
        tree = prune_tree(refine_splits(tree, rows, finder), rows, max_rules, min_gain)
        for _ in range(_REFINEMENT_PASSES):
            tree = refine_splits(tree, rows, finder)
        weight_sums = tree.sum_class_weights(real_rows, tree.evaluate_splits(real_rows.x))
        tree_gain = compute_information_gain(weight_sums)
        gain_margin = min(_RELATIVE_GAIN_MARGIN * tree_gain, _MAX_GAIN_MARGIN)
        tree = prune_tree(tree, real_rows, max_rules, min_gain + gain_margin)
        tree, planes = round_splits(tree, real_rows.x, encoder)
        return RuleSet(tree.codes, planes)


def build_fit_result(rule_set: RuleSet, task: TrainingData) -> FitResult:
    """Build the network for `rule_set`, with each rule's class probabilities and row counts."""
    assert task.origin.encoder is not None
    codes, planes = rule_set
    network = Rules(task.n_features, task.n_classes, len(codes))
    scale = FeatureScale.from_encoder(task.origin.encoder)
    network.planes.zero_()
    for weights, plane in zip(network.planes, planes, strict=True):
        split = plane.to_split(scale)
        for term, coefficient in zip(split.terms, split.coefficients, strict=True):
            weights[term] += coefficient
        weights[-1] = -split.threshold
    network.codes = torch.from_numpy(codes)

    rule_indices = network.find_nearest_region(task.training.x)
    weight_sums = _get_real_rows(task).sum_class_weights(rule_indices.numpy(), len(codes))
    pseudocount = _DISTILLATION_PSEUDOCOUNT if task.transfer_set else _HARD_LABEL_PSEUDOCOUNT
    network.logits = torch.from_numpy(compute_log_probabilities(weight_sums, pseudocount)).float()
    network.labels = network.logits.argmax(1)
    network.training_rows = rule_indices.bincount(minlength=len(codes))
    holdout_x, holdout_y, _ = task.rows.take_rows(slice(task.n_train, None))
    holdout_indices = network.find_nearest_region(holdout_x), holdout_y
    network.held_out_rows.index_put_(holdout_indices, torch.ones_like(holdout_y), accumulate=True)

    length = compute_description_length(network.planes, task.training, task.n_classes)
    metadata = {
        "n_rules": len(codes),
        "n_hyperplanes": len(planes),
        "description_length": length,
        "_planes": [list(plane) for plane in planes],
    }
    return FitResult(network.eval(), network, metadata)


def _get_real_rows(task: TrainingData) -> WeightedRows:
    """Return the training rows, which precede the synthetic samples in a transfer set."""
    dataset = task.get_soft_target_dataset(all_rows=False)
    x, target_indices, weights = (tensor[: task.n_train] for tensor in dataset[:3])
    real_dataset = SoftTargetDataset(x, target_indices, weights, dataset.targets)
    return _to_weighted_rows(real_dataset, task.n_train)


def _to_weighted_rows(dataset: SoftTargetDataset, real_row_count: int) -> WeightedRows:
    """Normalize the weights to sum to `real_row_count`, so synthetic samples add no evidence."""
    weights = dataset.weights * real_row_count / dataset.weights.sum()
    return WeightedRows(dataset.x.numpy(), dataset.gather_targets().numpy(), weights.numpy())
