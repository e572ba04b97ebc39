"""`monotonic_cst` holds for every input, in every form of the model."""

from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch

from lvcnet import InputError, KNNLVCClassifier, SLPLVCClassifier, load
from lvcnet.datasets.encoding import encode_table, split_validation
from lvcnet.distillation.ensemble import FoldModel, _fit_member_weights
from lvcnet.distillation.folds import split_teacher_folds
from lvcnet.ops.dispatch import disable_grad_on_cpu
from lvcnet.training.monotonic import apply_monotonic_constraints
from lvcnet.training.teachers import select_members
from lvcnet.training.tuned import TunedSLPLVC
from plc import PiecewiseLinearClassifier
from tests.export.conftest import CRunner, OnnxRunner
from tests.quantization.conftest import HostProgram

DIRECTIONS = {"debt": 1, "income": -1, "opened": -1}  # on the probability of "bad"
SETTINGS = {"positive": "bad", "special_values": {"debt": [-9, 35]}, "random_state": 0}
FLOAT32_TOLERANCE = 2e-6
VARIANTS = {
    "distilled": {"steps": 150},
    "hard_labels": {"teacher": "none", "steps": 300},
    "budget": {"teacher": "none", "steps": 150, "max_bytes": 2000},
}


def make_applicants(n_rows=900, seed=0):
    """The risk has a trend in `debt`, and reverses locally, at one value and on weekends."""
    rng = np.random.default_rng(seed)
    debt, income = rng.integers(0, 60, n_rows).astype(float), rng.lognormal(3, 0.6, n_rows)
    debt[rng.random(n_rows) < 0.2] = 20
    days, region = rng.integers(900, size=n_rows), rng.choice(["north", "south", "west"], n_rows)
    age = rng.normal(45, 10, n_rows)
    log_odds = (debt - 30) / 12 + 1.5 * np.sin(debt / 4) - 2 * (debt == 20) + 2 * (days % 7 > 4)
    log_odds += np.where(region == "west", 1, -2) * np.log(income / 20) + np.abs(age - 45) / 6 - 2
    debt[rng.random(n_rows) < 0.08], income[rng.random(n_rows) < 0.08] = -9, np.nan
    y = np.where(rng.logistic(size=n_rows) < log_odds + 3 * (debt == -9), "bad", "good")
    opened = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    columns = {"debt": debt, "income": income, "opened": opened, "age": age, "region": region}
    return pd.DataFrame(columns), y


@cache
def fit_constrained(variant):
    classifier = SLPLVCClassifier(monotonic_cst=DIRECTIONS, **SETTINGS, **VARIANTS[variant])
    return classifier.fit(*make_applicants())


def measure_violation(predict_risk, seed=0):
    """Return the largest move against a constraint, along sweeps far beyond the training range."""
    rng, (rows, _) = np.random.default_rng(seed), make_applicants(40, seed + 1)
    for name in "debt", "income", "age":
        rows[name] *= rng.choice([1, 1, 1, np.nan, -30, 1e4], len(rows))
    rows.loc[::5, "region"] = None
    extremes = np.geomspace(60, 1e12, 10)
    numbers = np.sort(np.r_[-extremes, np.arange(-12, 60), rng.uniform(0, 60, 30), extremes])
    days = pd.to_timedelta(np.r_[-30_000, -3000, np.arange(300, 400), 3000, 30_000], "D")
    sweeps = {
        "debt": np.setdiff1d(numbers, SETTINGS["special_values"]["debt"]),
        "income": numbers,
        "opened": pd.Timestamp("2020-01-01") + days,
    }
    violations = []
    for name, values in sweeps.items():
        grid = rows.loc[rows.index.repeat(len(values))].assign(**{name: np.tile(values, len(rows))})
        risks = np.reshape(predict_risk(grid.reset_index(drop=True)), (len(rows), -1))
        risks = DIRECTIONS[name] * risks.astype(float)
        violations.append((np.maximum.accumulate(risks, 1) - risks).max())
    return max(violations)


def get_risk_function(classifier):
    return lambda rows: classifier.model_.without_schema_check().predict_proba(rows)[:, 0]


def test_unconstrained_model_violates_the_directions():
    classifier = SLPLVCClassifier(**SETTINGS, **VARIANTS["hard_labels"]).fit(*make_applicants())
    assert measure_violation(get_risk_function(classifier)) > 0.1


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("seed", range(3))
def test_probability_is_monotonic(variant, seed):
    classifier = fit_constrained(variant)
    assert measure_violation(get_risk_function(classifier), seed) <= FLOAT32_TOLERANCE
    x, y = make_applicants(seed=1)
    assert classifier.score(x, y) > 0.7
    low, high = (classifier.predict_proba(x.assign(debt=debt))[:, 0].mean() for debt in (0, 59))
    assert high - low > 0.3


@pytest.mark.parametrize("variant", VARIANTS)
def test_saved_model_and_exports_are_monotonic(variant, tmp_path):
    fit_constrained(variant).save(tmp_path / "model.safetensors")
    classifier = load(tmp_path / "model.safetensors")
    assert (classifier.monotonic_cst, classifier.positive) == (DIRECTIONS, "bad")
    assert measure_violation(get_risk_function(classifier)) <= FLOAT32_TOLERANCE
    for runner_class in [OnnxRunner] if variant == "budget" else [OnnxRunner, CRunner]:
        runner = runner_class(classifier, tmp_path)
        assert measure_violation(lambda rows: runner(rows)[1][:, 0]) <= FLOAT32_TOLERANCE  # noqa: B023
    for threshold in 0.1, 0.5, 0.8:
        program = HostProgram(classifier.set_params(threshold=threshold), tmp_path)
        assert not measure_violation(
            lambda rows: program(classifier.quantize_inputs(rows)).class_indices == 0  # noqa: B023
        )


@pytest.mark.parametrize("has_both_classes", [True, False])
def test_partial_fit_on_contradicting_rows_stays_monotonic(has_both_classes):
    classifier, (x, y) = deepcopy(fit_constrained("hard_labels")), make_applicants(seed=2)
    y, before = np.where(y == "bad", "good", "bad"), classifier.predict_proba(x)
    rows = np.ones(len(y), bool) if has_both_classes else y == "bad"
    classifier.set_params(positive="good").partial_fit(x[rows], y[rows])
    assert np.abs(classifier.predict_proba(x) - before).mean() > 0.01
    assert measure_violation(get_risk_function(classifier)) <= FLOAT32_TOLERANCE
    network = classifier.module_
    assert (network.centroids[:, 0] * (2 * network.labels - 1) >= 1).all()


def test_partial_fit_cannot_change_the_constraints():
    classifier = deepcopy(fit_constrained("hard_labels")).set_params(monotonic_cst={"age": 1})
    with pytest.raises(InputError, match="partial_fit cannot change monotonic_cst"):
        classifier.partial_fit(*make_applicants())


def test_constraint_refers_to_the_second_class_by_default():
    x, y = make_applicants()
    settings = SETTINGS | VARIANTS["hard_labels"] | {"positive": None}
    classifier = SLPLVCClassifier(monotonic_cst=np.array([-1, 1, 1, 0, 0]), **settings).fit(x, y)
    np.testing.assert_array_equal(
        classifier.predict_proba(x), fit_constrained("hard_labels").predict_proba(x)
    )
    assert classifier.model_.describe_constraints()[:2] == [
        "a higher debt never raises the probability of 'good'",
        "a higher income never lowers the probability of 'good'",
    ]


def test_every_teacher_member_is_monotonic():
    x, y = make_applicants()
    data, _ = SLPLVCClassifier(**SETTINGS)._build_dataset(x.assign(age=x["age"].abs()), y, None)
    data = apply_monotonic_constraints(data, {"debt": -1, "income": -1}, 0)  # against the trend
    with disable_grad_on_cpu():
        table = encode_table(data, split_validation(data, 0.2, 0), "compact", 0)
        members, fold = select_members(table), split_teacher_folds(table.task, all_rows=False)[0][0]
        functions = [spec.fit(table.task) for spec in members.estimators.values()]
        pairs = [(options, fold) for options in members.networks.values()]
        functions += members.fit_networks(table.task, pairs)
        grid = [table.encoder(x[:100].assign(debt=debt)) for debt in np.arange(0.5, 60, 2)]
        for compute_logits in functions:
            log_odds = compute_logits(torch.cat(grid)).diff().view(len(grid), -1)
            assert log_odds.diff(dim=0).min() > -1e-4
    assert len(functions) >= 5


def encode_noisy_table(directions):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(1000, 3)), columns=["debt", "income", "age"])
    y = x["debt"] + 2 * rng.logistic(size=1000) > 0
    data, _ = SLPLVCClassifier()._build_dataset(x, y, None)
    data = apply_monotonic_constraints(data, directions, None)
    with disable_grad_on_cpu():
        return encode_table(data, split_validation(data, 0.2, 0), "compact", 0)


def test_constraints_halve_the_bins_and_select_one_teacher_network():
    tables = encode_noisy_table(None), encode_noisy_table({"debt": 1})
    assert [len(select_members(table).networks) for table in tables] == [3, 1]
    free_count, constrained_count = (
        len(TunedSLPLVC().create_network(table.task).encoding.edges) for table in tables
    )
    assert constrained_count == pytest.approx(free_count / 2, rel=0.25)


def test_constraints_shrink_the_teacher_weights_toward_uniform():
    def compute_weight_difference(directions):
        task = encode_noisy_table(directions).task
        debt, income = (task.rows.x[:, [index]] * torch.tensor([0, 0.5]) for index in (0, 1))
        models = {
            name: [FoldModel(None, torch.arange(task.n_rows), logits)]
            for name, logits in (("signal", debt), ("noise", income))
        }
        weights = _fit_member_weights(models, task)
        return weights["signal"] - weights.get("noise", 0)

    assert 0 < compute_weight_difference({"debt": 1}) < compute_weight_difference(None) / 2


@pytest.mark.parametrize(
    ("estimator_class", "settings", "message"),
    [
        (KNNLVCClassifier, {}, "not supported by knn_lvc"),
        (PiecewiseLinearClassifier, {}, "not supported by plc"),
        (PiecewiseLinearClassifier, {"recipe": "rules"}, "not supported by plc_rules"),
        (SLPLVCClassifier, {"recipe": "paper"}, "not supported by slp_lvc with recipe='paper'"),
        (SLPLVCClassifier, {"k": 3}, "k must be 1 with monotonic_cst"),
        (SLPLVCClassifier, {"mode": "combined"}, "mode must be global with monotonic_cst"),
        (SLPLVCClassifier, {"activation": "linear"}, "activation must be tanh with monotonic_cst"),
        (SLPLVCClassifier, {"monotonic_cst": {"region": 1}}, "'region' is categorical"),
        (SLPLVCClassifier, {"monotonic_cst": {"dept": 1}}, "there is no column 'dept'"),
        (SLPLVCClassifier, {"monotonic_cst": {"debt": 1, 0: -1}}, "names a column twice"),
        (SLPLVCClassifier, {"monotonic_cst": {"debt": 2}}, "of -1, 0 or 1"),
        (SLPLVCClassifier, {"monotonic_cst": [1, 0]}, "each of the 5 columns"),
    ],
)
def test_unsupported_constraint_is_refused(estimator_class, settings, message):
    with pytest.raises(InputError, match=message):
        estimator_class(**{"monotonic_cst": DIRECTIONS} | settings).fit(*make_applicants(100))


def test_more_than_two_classes_are_refused():
    x, _ = make_applicants(100)
    with pytest.raises(InputError, match="requires exactly 2 classes, got 3"):
        SLPLVCClassifier(monotonic_cst={"debt": 1}).fit(x.drop(columns="region"), x["region"])


def test_counterfactuals_move_constrained_columns_toward_the_other_class():
    classifier, (x, _) = fit_constrained("distilled"), make_applicants(200, seed=1)
    x = x[~x["debt"].isin([-9, 35])]
    result, toward_bad = (
        classifier.counterfactuals(x),
        np.where(classifier.predict(x) == "bad", -1, 1),
    )
    for name in "debt", "income":
        changes = (result[name] - x[name]).fillna(0) * DIRECTIONS[name] * toward_bad
        assert changes.min() >= 0 and changes.max() > 0
