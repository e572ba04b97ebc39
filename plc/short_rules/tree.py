"""Growing, refining and pruning the oblique decision tree whose leaves are the rules."""

from typing import NamedTuple

import numpy as np
import torch

from plc.short_rules.module import find_matching_rules
from plc.short_rules.rows import WeightedRows, compute_log_likelihood, compute_log_probabilities
from plc.short_rules.splits import ObliqueSplit, SplitFinder

# The factor on the pruning cost of a class's only rule, since a rare class adds little likelihood.
_ONLY_RULE_COST_FACTOR = 2.0
# The refinement reward, in nats, for routing a row to a rule that predicts its class.
_CORRECT_CLASS_BONUS = 0.5


class Tree(NamedTuple):
    """A binary tree, stored as the path to each leaf."""

    splits: list[ObliqueSplit]  # a split precedes its descendants
    codes: np.ndarray  # (rules, splits) +1 above, -1 below, 0 if the split is not on the path

    def evaluate_splits(self, x: np.ndarray) -> np.ndarray:
        """Return the (rows, splits) mask `is_above`."""
        return np.array([split.is_above(x) for split in self.splits], bool).reshape(-1, len(x)).T

    def find_rules(self, is_above: np.ndarray) -> np.ndarray:
        """Return the index of the rule that each row matches."""
        sides, codes = torch.from_numpy(is_above).float(), torch.from_numpy(self.codes)
        return find_matching_rules(sides, codes).numpy()

    def sum_class_weights(self, rows: WeightedRows, is_above: np.ndarray) -> np.ndarray:
        """Return the (rules, classes) sums of the weighted targets."""
        return rows.sum_class_weights(self.find_rules(is_above), len(self.codes))


def grow_tree(rows: WeightedRows, finder: SplitFinder, max_rules: int, min_gain: float) -> Tree:
    """Grow a tree best-first, by repeatedly splitting the leaf with the largest gain."""

    def create_leaf(leaf_rows: WeightedRows) -> tuple[WeightedRows, ObliqueSplit | None]:
        return leaf_rows, finder.find_split(leaf_rows)

    leaves, splits, codes = [create_leaf(rows)], list[ObliqueSplit](), np.zeros((1, 0), np.int8)
    while len(leaves) < max_rules:
        index = int(np.argmax([-np.inf if split is None else split.gain for _, split in leaves]))
        leaf_rows, split = leaves[index]
        if split is None or split.gain <= min_gain:
            break
        splits.append(split)
        codes = np.pad(np.insert(codes, index, codes[index], 0), ((0, 0), (0, 1)))
        codes[index : index + 2, -1] = -1, 1
        is_above = split.is_above(leaf_rows.x)
        children = [create_leaf(leaf_rows.take_rows(mask)) for mask in (~is_above, is_above)]
        leaves[index : index + 1] = children
    return Tree(splits, codes)


def refine_splits(tree: Tree, rows: WeightedRows, finder: SplitFinder) -> Tree:
    """Refit each split in turn, to route each row to the subtree where its reward is higher."""
    splits, is_above = list(tree.splits), tree.evaluate_splits(rows.x)
    rule_indices = tree.find_rules(is_above)
    for index, split in enumerate(tree.splits):
        rewards = compute_log_probabilities(rows.sum_class_weights(rule_indices, len(tree.codes)))
        rewards[np.arange(len(rewards)), rewards.argmax(1)] += _CORRECT_CLASS_BONUS
        row_indices = np.flatnonzero(tree.codes[rule_indices, index])
        if len(row_indices) < 2:
            continue
        node_rows, is_current_split = rows.take_rows(row_indices), np.arange(len(splits)) == index
        rule_if_above = tree.find_rules(is_above[row_indices] | is_current_split)
        rule_if_below = tree.find_rules(is_above[row_indices] & ~is_current_split)
        advantages = ((rewards[rule_if_above] - rewards[rule_if_below]) * node_rows.targets).sum(1)
        splits[index] = finder.refine_split(split, node_rows, advantages)
        is_above[:, index] = splits[index].is_above(rows.x)
        is_routed_above = is_above[row_indices, index]
        rule_indices[row_indices] = np.where(is_routed_above, rule_if_above, rule_if_below)
    return Tree(splits, tree.codes)


def prune_tree(tree: Tree, rows: WeightedRows, max_rules: int, min_gain: float) -> Tree:
    """Remove the lowest-gain rule until at most `max_rules` remain and all exceed `min_gain`.

    A rule is removed together with its parent split, so its rows move to the sibling subtree.
    """
    is_above = tree.evaluate_splits(rows.x)
    while tree.splits:
        rule_indices, candidates = tree.find_rules(is_above), []
        weight_sums = rows.sum_class_weights(rule_indices, len(tree.codes))
        log_likelihood, labels = compute_log_likelihood(weight_sums).sum(), weight_sums.argmax(1)
        for rule, code in enumerate(tree.codes):
            parent, is_in_rule = int(np.flatnonzero(code)[-1]), rule_indices == rule
            codes = np.delete(np.delete(tree.codes, rule, 0), parent, 1)
            pruned_tree = Tree(tree.splits[:parent] + tree.splits[parent + 1 :], codes)
            moved_sums = pruned_tree.sum_class_weights(
                rows.take_rows(is_in_rule), np.delete(is_above[is_in_rule], parent, 1)
            )
            pruned_sums = np.delete(weight_sums, rule, 0) + moved_sums
            cost = log_likelihood - compute_log_likelihood(pruned_sums).sum()
            if weight_sums[rule].any() and np.count_nonzero(labels == labels[rule]) == 1:
                cost *= _ONLY_RULE_COST_FACTOR
            candidates.append((cost, parent, pruned_tree))
        cost, parent, pruned_tree = min(candidates, key=lambda candidate: candidate[0])
        if len(tree.codes) <= max_rules and cost > min_gain:
            break
        tree, is_above = pruned_tree, np.delete(is_above, parent, 1)
    return tree
