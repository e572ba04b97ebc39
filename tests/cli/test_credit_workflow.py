"""Monotonic constraints, special values and reason codes through the commands."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lvcnet
from tests.cli.conftest import read_metrics

OPTIONS = (
    *("model=slp_lvc", "model.teacher=none", "model.steps=150", "logger=none", "hydra.run.dir=run"),
    *("data=file", "data.path=table.csv", "data.target=outcome", "positive=Bad"),
    *("model.monotonic_cst={debt ratio:1}", "data.special_values={debt ratio:[-8]}"),
)
CONSTRAINT = "a higher debt ratio never lowers the probability of 'Bad'"


@pytest.fixture
def table(cli):
    """The risk rises with the debt ratio, and is highest for its special value."""
    rng = np.random.default_rng(0)
    debt, age = rng.uniform(0, 100, (2, 600)).round()
    debt[:60] = -8
    is_bad = (debt + rng.normal(0, 10, 600) > 60) | (debt == -8)
    frame = pd.DataFrame({"debt ratio": debt, "age": age})
    frame.assign(outcome=np.where(is_bad, "Bad", "Good")).to_csv("table.csv", index=False)
    return frame


def test_constraints_and_special_values_reach_every_output(cli, table):
    assert CONSTRAINT in cli("train", *OPTIONS)
    rows = pd.DataFrame({"debt ratio": [-8, -7.9, 0, 50, 70, 1e6], "age": 40})
    risk = lvcnet.load("run/model.safetensors").predict_proba(rows)[:, 0]
    assert risk[0] > 0.8 and risk[1] < 0.2 and (np.diff(risk[1:]) > -1e-6).all()
    report_text = re.sub("</?span[^>]*>", "", Path("run/report.html").read_text())
    assert CONSTRAINT in report_text.replace("&#39;", "'")
    assert "<td>number, special values -8" in report_text
    assert "<td>max_bytes<td>not set" in report_text
    assert CONSTRAINT in cli("export", "model_path=run/model.safetensors", "output=model.c")
    options = "input=table.csv", "reasons=1", "target_class=Bad"
    cli("predict", "model_path=run/model.safetensors", *options)
    reasons = pd.read_csv("predictions.csv")["reason_1"]
    assert set(reasons[table["debt ratio"] > 80]) == {"debt ratio"}


@pytest.mark.usefixtures("table")
def test_folds_constrain_the_positive_class(cli):
    cli("train", *OPTIONS, "folds=2", "report=false")
    assert read_metrics("run")["cv_accuracy"] > 0.85  # 0.59 with the opposite direction
