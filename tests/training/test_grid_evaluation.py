"""The reproduction's direct training gives the results of the full pipeline."""

from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest

from lvcnet.datasets.sources import load_ripley
from lvcnet.registry import RECIPES


@pytest.mark.parametrize("name", ["slp_lvc_paper", "knn_lvc_paper", "mlp", "mnn"])
def test_direct_training_matches_the_pipeline(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    evaluation = import_module("reproduction.evaluation")
    evaluator = evaluation.Evaluator(load_ripley().split_train_test(1), 1)
    recipe = resolve_name(RECIPES[name])(max_epochs=40, patience=8)
    actual, expected = evaluator.evaluate_network(recipe), evaluator.evaluate_pipeline(recipe)
    assert actual.keys() == {"epochs", "best_epoch", "validation_accuracy", "test_accuracy"}
    assert actual == pytest.approx({key: expected[key] for key in actual})
