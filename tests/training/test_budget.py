"""Fitting with `max_bytes`: validation, pruning, rounding and the size search."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch

from lvcnet import InputError, SLPLVCClassifier, load
from lvcnet.conversion import count_model_bytes
from lvcnet.quantization.head_quantizer import get_layer_parameters
from lvcnet.training.budget import search
from lvcnet.training.budget.pruning import rank_weights
from tests.quantization.conftest import ESTIMATORS, FAST_SETTINGS, fit_classifier, get_table


def make_wide_table(n_rows=1200, seed=0):
    """Two of 60 columns determine the label."""
    x = pd.DataFrame(np.random.default_rng(seed).normal(size=(n_rows, 60))).add_prefix("x")
    return x, x["x7"] + x["x31"] > 0


@pytest.mark.parametrize("kind", ESTIMATORS)
@pytest.mark.parametrize("table", ["numeric", "mixed", "binary"])
def test_impossible_budget_names_the_smallest_possible_one(kind, table):
    def fit_with_budget(max_bytes):
        settings = FAST_SETTINGS | {"steps": 40, "max_bytes": max_bytes}
        return ESTIMATORS[kind](**settings).fit(*get_table(table))

    with pytest.raises(InputError, match="max_bytes=100 is too small") as error:
        fit_with_budget(100)
    min_bytes = int(re.search(r"needs max_bytes=(\d+)", str(error.value))[1])
    assert count_model_bytes(fit_with_budget(min_bytes).model_) <= min_bytes
    with pytest.raises(InputError, match=f"needs max_bytes={min_bytes}"):
        fit_with_budget(min_bytes - 1)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_pruning_keeps_the_informative_columns(kind):
    classifier = ESTIMATORS[kind](max_bytes=1000, teacher="none", random_state=0)
    model = classifier.fit(*make_wide_table()).model_
    names = [column.name for column in model.encoder.columns]
    assert {"x7", "x31"} <= set(names) and len(names) < 30
    x, y = make_wide_table(seed=1)
    assert classifier.score(x[names], y) > 0.9
    assert not classifier.quantize_inputs(x)[:, ~x.columns.isin(names)].any()


def test_distilled_model_is_accurate_in_two_kilobytes():
    classifier = SLPLVCClassifier(max_bytes=2048, random_state=0).fit(*get_table("numeric"))
    assert classifier.score(*get_table("numeric", is_test=True)) > 0.9
    assert 1900 < count_model_bytes(classifier.model_) <= 2048


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_training_ends_on_the_int8_grid(kind):
    network = fit_classifier(kind, "numeric", max_bytes=3000).module_
    head = super(type(network).__mro__[1], network).get_head_spec()
    arrays = [] if kind == "plc" else [head.centroids.reshape(1, -1)]
    if kind != "knn_lvc":
        arrays += [
            get_layer_parameters(head, network.in_features)[0] * network.integer_features.steps
        ]
    for values in arrays:
        integers = values / np.abs(values).max(1, keepdims=True).clip(1e-30) * 127
        assert np.abs(integers - integers.round()).max() < 0.01


@pytest.mark.parametrize("is_dense", [False, True])
def test_ranking_charges_a_feature_to_its_first_weights(is_dense):
    saliencies = np.array([[9.0, 6.0, 50.0], [0.1, 6.0, 50.0]])
    order = rank_weights(saliencies, np.array([9, 9, 900]), is_dense=is_dense)
    assert order.tolist() == ([1, 4, 0, 3, 2, 5] if is_dense else [1, 4, 0, 2, 5, 3])


@pytest.mark.parametrize(
    ("losses", "selected_index"),
    [
        ([0.5, 0.4, 0.3, 0.35], 2),  # each size is better, and half of the last one is worse
        ([0.3, 0.4, 0.305, 0.308, 0.31], 3),  # two halvings stay within 3% of the best
    ],
)
def test_search_selects_the_smallest_candidate_that_ties_with_the_best(
    monkeypatch, losses, selected_index
):
    trials = []

    def run_trial(budget, size, *_):
        loss = losses[len(trials)]
        trials.append(search.Candidate(budget.max_bytes, size, budget.max_bytes, loss, 0.5))
        return trials[-1]

    monkeypatch.setattr(search, "_run_trial", run_trial)
    classifier = SLPLVCClassifier(max_bytes=4096, **FAST_SETTINGS).fit(*get_table("numeric"))
    selected, model = trials[selected_index], classifier.model_
    assert len(trials) == len(model.training.metadata["size_candidates"]) == len(losses)
    assert 0.9 * selected.max_bytes < count_model_bytes(model) <= selected.max_bytes
    assert model.network.perceptrons == selected.size.unit_count


def test_explicit_sizes_are_kept():
    settings = {"perceptrons": 6, "centroids_per_class": 2, "bins": 0}
    network = fit_classifier("slp_lvc", "binary", max_bytes=2000, **settings).module_
    assert network.centroids.shape == (4, 6) and network.in_features <= 2


@pytest.mark.parametrize("settings", [{"max_epochs": 1}, {"time_limit": 1e-3}, {"patience": 1}])
def test_shortened_fit_stays_within_the_budget(settings):
    classifier = fit_classifier("slp_lvc", "numeric", max_bytes=1500, **settings)
    assert count_model_bytes(classifier.model_) <= 1500


def test_target_error_collects_out_of_fold_rows_from_quantized_models():
    classifier = fit_classifier("slp_lvc", "mixed", max_bytes=2000, target_error=0.1)
    x, y = get_table("mixed", is_test=True)
    is_accepted = classifier.accepts(x)
    assert classifier.model_.uncertainty.risk_bound.n_rows > 500
    assert is_accepted.mean() > 0.3 and (classifier.predict(x) != y)[is_accepted].mean() < 0.1


@pytest.mark.parametrize("settings", [{"k": 3}, {"mode": "combined"}, {"activation": "linear"}])
def test_unsupported_setting_is_refused(settings):
    with pytest.raises(InputError, match=f"{next(iter(settings))} must be .* with max_bytes"):
        SLPLVCClassifier(max_bytes=4096, **settings).fit(*get_table("binary"))


def test_partial_fit_is_refused():
    for classifier in (
        SLPLVCClassifier(max_bytes=4096),
        fit_classifier("slp_lvc", "binary", max_bytes=3000),
    ):
        with pytest.raises(InputError, match="partial_fit does not support max_bytes"):
            classifier.partial_fit(*get_table("binary"))


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_commands_train_resume_and_export_within_a_budget(cli, tmp_path, kind):
    x, y = get_table("mixed")
    x.assign(label=y).to_csv("table.csv", index=False)
    options = f"model={kind}", "model.max_bytes=2000", "model.teacher=none", "model.steps=100"
    output = cli("train", "data=file", "data.path=table.csv", *options, "hydra.run.dir=run")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert f"at most {metrics['flash_bytes']:,} bytes of flash" in output
    assert len(metrics["size_candidates"]) > 1
    report = (tmp_path / "run/report.html").read_text()
    assert 'alt="Accuracy by size"' in report and "could not be drawn" not in report

    expected = load("run/model.safetensors").module_.state_dict()
    (tmp_path / "run/model.safetensors").unlink()
    (tmp_path / "run/metrics.json").unlink()
    cli("train", "resume=run")
    torch.testing.assert_close(load("run/model.safetensors").module_.state_dict(), expected)

    output = cli("export", "model_path=run/model.safetensors", "output=model.c")
    assert f"size: at most {metrics['flash_bytes']:,} bytes" in output
    assert "agreement with predict: exact" in output
    output = cli("export", "model_path=run/model.safetensors", "output=model.c", "input=table.csv")
    assert "agreement with predict: 100.00% of 900 rows of table.csv" in output
