"""The predictions file: passthrough columns, decision rules, attributions and warnings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lvcnet import load
from tests.conftest import make_rare_event_table

FAST_OPTIONS = (
    "model.teacher=none",
    "model.steps=100",
    "model.max_epochs=3",
    "report=false",
    "logger=none",
    "hydra.run.dir=run",
)
MODEL_OPTION = "model_path=run/model.safetensors"


@pytest.fixture
def loans(cli):
    """Write loans.csv, train a cost-sensitive model on it, and return the table."""
    frame, y = make_rare_event_table(600)
    frame = frame.assign(
        loan=[f"L-{i}x" for i in range(600)],
        account=[f"{7 * i:06}" for i in range(600)],
        note=[f"said {i}" for i in range(600)],
        state=y,
    )
    frame.to_csv("loans.csv", index=False)
    data_options = "data=file", "data.path=loans.csv", "data.drop=[account,note]"
    cli("train", *FAST_OPTIONS, *data_options, "costs={bad:{good:9}}")
    return frame


def read_csv_as_text(path="predictions.csv"):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_output_preserves_row_numbers_and_passthrough_values(cli, loans):
    header = "State;LOAN;account;age;debt;note;row"
    rows = ["bad;a;007;40;55.50;=1+1;x", ";;;;;;", "", "good;b;1e3;;;;y", "good;;NA;50;20;NA;z"]
    Path("new.csv").write_text("\n".join(["Loans in May", header, *rows]))
    stdout = cli("predict", MODEL_OPTION, "input=new.csv", "keep=[debt,note,row,state]")
    assert read_csv_as_text().iloc[:, 5:].to_dict("list") == {
        "reject_reason": ["", "mostly blank", ""],
        "reject_column": ["", "debt", ""],
        "row": ["1", "4", "5"],
        "LOAN": ["a", "b", ""],
        "account": ["007", "1e3", "NA"],
        "debt": ["55.50", "", "20"],
        "note": ["'=1+1", "", "NA"],
        "input_row": ["x", "y", "z"],
        "State": ["bad", "good", "good"],
    }
    assert "not accepted, mostly blank: 1" in stdout
    with pytest.raises(SystemExit, match="keep: there is no column 'name'"):
        cli("predict", MODEL_OPTION, "input=new.csv", "keep=[name]")


@pytest.mark.parametrize("output", ["out.parquet", "out.csv"])
def test_output_preserves_typed_parquet_identifiers(cli, loans, output):
    from pyarrow import parquet, table

    accounts, tags = [2**60 + 1, None, 5], ["a", None, ""]
    columns = {"debt": [9.0, 30, 50], "age": [40, 41, 42], "account": accounts, "tag": tags}
    parquet.write_table(table(columns), "new.parquet")
    cli("predict", MODEL_OPTION, "input=new.parquet", f"output={output}", "keep=[tag]")
    if output.endswith("csv"):
        predictions = read_csv_as_text(output)
        assert predictions["account"].tolist() == [str(2**60 + 1), "", "5"]
        assert predictions["tag"].tolist() == ["a", "", ""]
    else:
        predictions = parquet.read_table(output).to_pydict()
        assert predictions["account"] == accounts
        assert predictions["tag"] == tags
        assert predictions["row"] == [1, 2, 3]


def test_output_includes_parquet_index_and_list_column(cli, loans):
    loans[:2].set_index("loan").assign(tags=[[1, 2], None]).to_parquet("new.parquet")
    cli("predict", MODEL_OPTION, "input=new.parquet", "keep=[tags]")
    rows = read_csv_as_text()[["loan", "tags"]].to_numpy().tolist()
    assert rows == [["L-0x", "[1 2]"], ["L-1x", ""]]


def test_threshold_overrides_saved_costs(cli, loans):
    bad_probabilities = load("run/model.safetensors").predict_proba(loans)[:, 0]
    for options, is_bad in (
        ([], bad_probabilities >= 0.1),
        (["threshold=0.25"], bad_probabilities >= 0.25),
        (["threshold=0.95", "positive=good"], bad_probabilities > 0.05),
    ):
        cli("predict", MODEL_OPTION, "input=loans.csv", *options)
        predictions = pd.read_csv("predictions.csv")
        assert ((predictions["prediction"] == "bad") == is_bad).all() and 0 < is_bad.mean() < 1
        expected_confidence = np.where(is_bad, bad_probabilities, 1 - bad_probabilities)
        np.testing.assert_allclose(predictions["confidence"], expected_confidence, atol=1e-5)


def test_predict_warns_of_drift_and_infeasible_target_error(cli, loans):
    assert "warning" not in cli("predict", MODEL_OPTION, "input=loans.csv")
    loans.assign(debt=loans["debt"] * 1.6).to_csv("new.csv", index=False)
    stdout = cli("predict", MODEL_OPTION, "input=new.csv", "target_error=0.001")
    assert "the column 'debt' has drifted: its median is 4" in stdout and "'age'" not in stdout
    assert "the lowest error bound from 72 held-out rows" in stdout
    assert "(0 accepted)" in stdout


def test_reason_columns_match_top_attributions(cli, loans):
    loans.assign(debt=loans["debt"].map("{:.4f}".format)).to_csv("new.csv", index=False)
    cli("predict", MODEL_OPTION, "input=new.csv", "reasons=3")
    predictions = read_csv_as_text()
    attributions = load("run/model.safetensors").contributions(loans)[["debt", "age"]]
    top_attributions = attributions.max(axis=1)
    is_positive = top_attributions > 0
    expected_names = attributions.idxmax(axis=1).where(is_positive, "")
    assert (predictions["reason_1"] == expected_names).all() and not is_positive.all()
    log_odds = predictions["reason_1_log_odds"].astype(float)
    np.testing.assert_allclose(log_odds, top_attributions.clip(0), atol=1e-3)
    is_debt, raw_debts = predictions["reason_1"] == "debt", read_csv_as_text("new.csv")["debt"]
    assert (predictions["reason_1_value"] == raw_debts)[is_debt].all() and is_debt.any()
    assert "reason_2_value" in predictions and "reason_3" not in predictions


@pytest.mark.parametrize(
    "column_order", ["site a b c y", "y a b site c", "site a b flag y", "a y b site c"]
)
def test_predict_rejects_headerless_file_with_shifted_columns(cli, column_order):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal([0, 10, 20], size=(300, 3)).round(2), columns=list("abc"))
    table = table.assign(site=rng.integers(30, size=300), flag=rng.integers(2, size=300))
    table = table.assign(y=(table["a"] > 0) * 1)[column_order.split()]
    table.to_csv("all.csv", index=False)
    data_options = "data=file", "data.path=all.csv", "data.target=y", "data.group=site"
    cli("train", *FAST_OPTIONS, *data_options)
    table.drop(columns="site").to_csv("new.csv", index=False, header=False)
    with pytest.raises(SystemExit, match="match the target 'y'"):
        cli("predict", MODEL_OPTION, "input=new.csv")
    assert not Path("predictions.csv").exists()

    # Aligned columns that have drifted are accepted, even if one contains only class labels.
    drifted_table = table.assign(flag=1, c=5)[column_order.split()].drop(columns="y")
    drifted_table.to_csv("new.csv", index=False, header=False)
    assert "has drifted" in cli("predict", MODEL_OPTION, "input=new.csv")
