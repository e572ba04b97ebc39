"""Target encoding of high-cardinality categories, free text and dates."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss

from lvcnet import InputWarning, SLPLVCClassifier, load
from lvcnet.datasets.builder import build_dataset, split_frame_columns
from lvcnet.datasets.encoding import encode_table, split_validation
from lvcnet.export import write_onnx
from lvcnet.model_selection.splits import NO_GROUPING, Grouping
from lvcnet.ops.features import FeatureTransform, featurize_cells
from lvcnet.preprocessing.target_encoding import Labels, TargetEncoding, one_hot_bins
from plc import PiecewiseLinearClassifier
from tests.conftest import import_onnxruntime

RANKS = ["Senior", "Chief", "Junior", "Trainee", "Élève"]


def make_classifier(classifier_class=SLPLVCClassifier):
    return classifier_class(teacher="none", steps=200, random_state=0)


def make_student_table(n_rows, seed, n_students=600):
    """Each student has a fixed label, which is flipped in 5% of the rows."""
    rng = np.random.default_rng(seed)
    student_labels = np.random.default_rng(0).random(n_students) < 0.5
    student_ids = rng.integers(n_students, size=n_rows)
    names = [f"s{student_id}" for student_id in student_ids]
    frame = pd.DataFrame({"student": names, "x": rng.normal(size=n_rows)})
    return frame, student_labels[student_ids] ^ (rng.random(n_rows) < 0.05)


def make_title_table(n_rows, seed):
    """Every title is unique, and its first word determines the label."""
    rng = np.random.default_rng(seed)
    ranks, jobs = rng.integers(5, size=n_rows), rng.choice(["cook", "pilot", "nurse"], n_rows)
    titles = [
        f"{RANKS[rank]} {job}, unit-u{seed}x{row}"
        for row, (rank, job) in enumerate(zip(ranks, jobs, strict=True))
    ]
    return pd.DataFrame({"title": titles, "x": rng.normal(size=n_rows)}), ranks < 2


def make_student_title_table(seed):
    """Combine both tables into three classes, with some missing values and unseen students."""
    student_frame, student_y = make_student_table(1500, seed, 40)
    title_frame, title_y = make_title_table(1500, seed + 100)  # independent of the students
    frame = student_frame.assign(title=title_frame["title"])
    frame.loc[:4, "title"], frame.loc[5:9, "student"] = "", ""
    frame.loc[10:12, "student"] = [f"new{seed}{index}" for index in range(3)]
    return frame, student_y * 1 + title_y


def compute_reference_ratio(encoding, bin_labels, label):
    """Return the smoothed P(label | bin) / P(label) of a bin whose rows have `bin_labels`."""
    smoothing, prior = encoding.smoothing, encoding.prior[label]
    return ((bin_labels == label).sum() + smoothing * prior) / (len(bin_labels) + smoothing) / prior


@pytest.mark.parametrize("seed", range(3))
def test_scores_and_gain_match_reference_implementation(seed, monkeypatch):
    monkeypatch.setattr("lvcnet.preprocessing.target_encoding._BLOCK_ROWS", 90 * (seed + 1))
    rng = np.random.default_rng(seed)
    bin_indices = rng.integers(12, size=200)
    y = (rng.random(200) < bin_indices / 12).astype(int)
    labels = Labels(y, 2, 200, NO_GROUPING.partition_rows(200, 10))
    encoding = TargetEncoding.fit(partial(one_hot_bins, n_bins=12), bin_indices, labels)

    expected_table = []
    for bin_index in range(12):
        bin_labels = y[bin_indices == bin_index]
        ratios = [compute_reference_ratio(encoding, bin_labels, label) for label in (0, 1)]
        expected_table.append(np.log(ratios[1] / ratios[0]))
    np.testing.assert_allclose(encoding.compute_table(200)[:, 0], expected_table, atol=1e-5)

    expected_gain = 0
    for row in range(200):
        other_labels = y[(bin_indices == bin_indices[row]) & (np.arange(200) != row)]
        expected_gain += np.log(compute_reference_ratio(encoding, other_labels, y[row]))
    assert encoding.log_likelihood_gain == pytest.approx(expected_gain)


def test_gain_leaves_out_entire_group():
    rng = np.random.default_rng(0)
    groups = np.arange(300) // 3
    bin_indices, y = rng.integers(12, size=300), rng.integers(2, size=300)
    bin_indices[:150], y[:150] = bin_indices[groups[:150]], y[groups[:150]]
    labels = Labels(y, 2, 300, Grouping(groups).partition_rows(300, 10), groups)
    encoding = TargetEncoding.fit(partial(one_hot_bins, n_bins=12), bin_indices, labels)
    expected_gain = 0
    for row in range(300):
        other_labels = y[(bin_indices == bin_indices[row]) & (groups != groups[row])]
        expected_gain += np.log(compute_reference_ratio(encoding, other_labels, y[row]))
    assert encoding.log_likelihood_gain == pytest.approx(expected_gain)


@pytest.mark.parametrize("make_table", [make_student_table, make_title_table])
def test_out_of_fold_scores_exclude_row_label_and_validation_labels(make_table):
    frame, y = make_table(1500, 1)
    data, indices = build_dataset(split_frame_columns(frame), y, "y"), np.arange(1500)

    def encode_with_flipped_labels(is_flipped):
        data.y[:] = y ^ is_flipped
        table = encode_table(data, (indices[:1200], indices[1200:]), "soft", 0, all_rows=True)
        return table.task.rows.x, table.encoder(frame)

    out_of_fold, in_sample = encode_with_flipped_labels(False)
    new_out_of_fold, new_in_sample = encode_with_flipped_labels(indices >= 1200)
    assert torch.equal(out_of_fold, new_out_of_fold)
    assert not torch.allclose(in_sample, new_in_sample)
    # One label slightly changes the prior and the scale, and strongly changes its in-sample score.
    new_out_of_fold, new_in_sample = encode_with_flipped_labels(indices == 7)
    if make_table is make_student_table:
        assert (new_out_of_fold[7] - out_of_fold[7]).abs().max() < 0.02
        assert (new_in_sample[7] - in_sample[7]).abs().max() > 0.2


def test_high_cardinality_column_is_learned_without_storing_singletons(tmp_path):
    frame, y = make_student_table(9000, 1, 2000)
    test_frame, y_test = make_student_table(2000, 2, 2000)
    frame.loc[:99, "student"] = [f"secret{index}" for index in range(100)]
    make_classifier().fit(frame, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.score(test_frame, y_test) > 0.87 and model.module_.in_features < 60
    assert b"secret" not in (tmp_path / "model").read_bytes()


def test_feature_count_does_not_grow_with_cardinality():
    rng = np.random.default_rng(0)
    codes = rng.integers(200, size=(5000, 40))
    frame = pd.DataFrame({f"c{index}": pd.Categorical(codes[:, index]) for index in range(40)})
    data = build_dataset(split_frame_columns(frame), codes[:, 0] % 3, "y")
    encoder = encode_table(data, split_validation(data, 0.15, 0), "soft", 0).encoder
    assert encoder.n_features < 300
    is_lookup = encoder.features.transforms == FeatureTransform.LOOKUP
    assert encoder.feature_columns[is_lookup].tolist() == [0, 0, 0]


def test_free_text_is_encoded_and_identifiers_are_dropped():
    (frame, y), (test_frame, y_test) = make_title_table(600, 1), make_title_table(300, 2)
    rng = np.random.default_rng(0)
    frame["key"] = [f"k{row}z" for row in range(600)]
    frame["name"] = [f"Ann{first} Lee{last}x" for first, last in rng.integers(60, size=(600, 2))]
    with pytest.warns(InputWarning) as records:
        model = make_classifier().fit(frame, y)
    assert model.dropped_columns_ == dict.fromkeys(["key", "name"], "text identifier")
    assert "'name'" in str(records[-1].message)
    test_frame["title"] = test_frame["title"].str.upper()
    assert model.score(test_frame, y_test) > 0.98 and model.feature_importances_[0] > 0.8
    for _ in range(3):
        model.partial_fit(test_frame, ~y_test)
    assert model.score(test_frame, ~y_test) > 0.9


def test_date_encoding_learns_daily_effects():
    rng, day_labels = np.random.default_rng(0), np.random.default_rng(1).random(200) < 0.3
    days = rng.integers(200, size=6000)
    frame = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")})
    y = day_labels[days] ^ (rng.random(6000) < 0.1)
    model = make_classifier().set_params(steps=400).fit(frame[:4000], y[:4000])
    assert log_loss(y[4000:], model.predict_proba(frame[4000:])) < 0.42
    encoder = model.model_.encoder
    cells = encoder.parse_table(frame) + rng.normal(0, 30, (6000, 1))
    cells[0] = np.nan
    expected = encoder.features(torch.from_numpy(cells))
    torch.testing.assert_close(featurize_cells(cells, encoder.features)[0], expected)


def test_onnx_export_reproduces_target_encoding(tmp_path):
    model = make_classifier().fit(*make_student_title_table(1))
    frame, _ = make_student_title_table(2)
    frame.loc[20:22, "title"] = "ÉLÈVE/cook (chief)", "chief chief", "mischief\nsenior_"
    write_onnx(model.model_, tmp_path / "model.onnx")
    inputs = {"numbers": frame[["x"]].to_numpy(), "text": frame[["student", "title"]].to_numpy(str)}
    probabilities = (
        import_onnxruntime().InferenceSession(tmp_path / "model.onnx").run(None, inputs)[1]
    )
    np.testing.assert_allclose(probabilities, model.predict_proba(frame), atol=1e-3)


def test_rules_text_lists_score_tables():
    model = make_classifier(PiecewiseLinearClassifier).fit(*make_student_title_table(1))
    rows = make_student_title_table(2)[0][10:60]
    score_tables = {
        term: {name: float(score) for name, score in re.findall(r"  (.*): (.*)", lines)}
        for term, lines in re.findall(r"(?m)^(\w+\(\w+\)) is .*\n((?:  .*\n?)+)", model.rules())
    }
    assert {"score1(student)", "words3(title)"} <= score_tables.keys()

    def evaluate_term(term, row):
        if term.startswith("score"):
            return score_tables[term].get(row.student, score_tables[term]["any other"])
        if term.startswith("words"):
            words = re.findall(r"\w+", row.title.lower())
            return sum(score_tables[term].get(word, 0) for word in words)
        return {"x": row.x, "(constant)": 1, f"[student is {row.student}]": 1}.get(term, 0)

    planes = model.hyperplanes_
    terms = np.array([[evaluate_term(term, row) for term in planes] for row in rows.itertuples()])
    expected = model.module_.compute_signed_distances(model.encode(rows)).detach()
    np.testing.assert_allclose(terms @ planes.to_numpy().T, expected, atol=2e-3)
