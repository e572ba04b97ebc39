"""Names, labels and paths in overrides and config files are read as typed."""

import random
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from lvcnet.cli.command import hydra_command, resolve_config
from lvcnet.cli.overrides import parse_label_mapping, to_hydra_override
from lvcnet.serialization.model_file import read_model
from tests.cli.conftest import read_metrics

FAST_OPTIONS = "report=false", "model.steps=20", "model.teacher=none", "logger=none"
NAMES = ["1.10", "2024_01", "007", "1e3", "true", "False", "NULL", "inf", "nan", "+1", "-0", "1."]
SCALAR_KEYS = [
    *(f"data.{name}" for name in ("target", "group", "time", "weight", "sheet", "path")),
    *("data.test_path", "data.validation_path", "positive", "resume", "hydra.run.dir"),
    *("sheet", "model_path", "input", "output", "hydra.sweep.dir", "++data.target"),
    "target_class",
]


def parse_argument(argument):
    """Return the value that a job receives, or a sweep's values, which Hydra parses twice."""
    parser = OverridesParser.create()
    override = parser.parse_override(to_hydra_override(argument, "train", is_multirun=True))
    if not override.is_sweep_override():
        return parser.parse_override(f"key={override.get_value_element_as_str()}").value()
    return [parser.parse_override(f"key={x}").value() for x in override.sweep_string_iterator()]


@pytest.fixture
def load_options(tmp_path, monkeypatch):
    """Return a function that runs `lvcnet-train` without training, for its jobs' options."""
    monkeypatch.chdir(tmp_path)
    import lvcnet.cli.train  # noqa: F401  # registers the models

    def run_command(*arguments):
        jobs = []
        monkeypatch.setattr(sys, "argv", ["train", *arguments, "~hydra.callbacks.summary"])
        hydra_command("train")(lambda config: jobs.append(resolve_config(config)))()
        return jobs

    return run_command


def write_config(name, text):
    Path("configs", name).parent.mkdir(parents=True, exist_ok=True)
    Path("configs", name).write_text(text)


@pytest.mark.parametrize("key", SCALAR_KEYS)
def test_name_is_not_converted_to_number_or_boolean(key):
    assert parse_argument(f"{key}=1.10") == "1.10"
    assert parse_argument(f"{key}={','.join(NAMES)}") == NAMES


@pytest.mark.parametrize("key", ["data.drop", "data.categorical", "data.missing", "keep"])
def test_list_items_are_names_or_positions(key):
    assert parse_argument(f"{key}=[{', '.join(NAMES)},null,0,-1]") == [*NAMES, "null", 0, -1]


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("data.target=-1", -1),
        ("data.target=null", None),
        ("data.target='null'", "null"),
        ("data.target=range(1,3)", [1, 2]),
        ("data.target=choice(1.10,1_1)", ["1.10", "1_1"]),
        ("data.target=gr\u00f6\u00dfe,1.10", ["gr\u00f6\u00dfe", "1.10"]),
        ("data.target=price (a,b)", "price (a,b)"),
        ("data.sheet=a\\ ", "a "),
        ("data.drop=[]", []),
        ("data.drop=[1.10],[1_2,3]", [["1.10"], ["1_2", 3]]),
        ("data.drop=[owner's age,1) a,'b,c',d\\,e]", ["owner's age", "1) a", "b,c", "d,e"]),
        ("data.drop.0=1.10", "1.10"),
        ("data.separator=,", ","),
        ("data={target:1.10,test_fraction:0.10}", {"target": "1.10", "test_fraction": 0.1}),
        ("costs=[[0,1.50],[1e1,0]]", [[0, 1.5], [10, 0]]),
        ("class_weight={bad:1e1,1:2}", {"bad": 10, 1: 2}),
        ("+callbacks.x={weight:0.50,keep:true}", {"weight": 0.5, "keep": True}),
        ("+trainer.max_time={minutes:1_0}", {"minutes": 10}),
        ("hydra.job.chdir=true", True),
    ],
)
def test_override_grammar_is_preserved(argument, expected):
    assert parse_argument(argument) == expected


def test_random_names_round_trip():
    rng = random.Random(0)
    for _ in range(30):
        names = {"".join(rng.choices("01_.e+->\u00e9", k=rng.randint(1, 4))) for _ in range(4)}
        items = parse_argument(f"data.drop=[{','.join(names)}]")
        assert list(map(str, items)) == list(names)
        weights = parse_argument(f"class_weight={{{','.join(f'{name}:2' for name in names)}}}")
        weights = parse_label_mapping(weights) if isinstance(weights, str) else weights
        assert {str(label): weights[label] for label in weights} == dict.fromkeys(names, 2)


def test_mapping_keys_are_labels_in_sweep(load_options):
    weights = "class_weight={1.10:2,1.1:3},balanced,{>50K:${seed},'a,b':1,12:30:4,null:5}"
    jobs = load_options("-m", "seed=7", weights, "costs={true:{1_0:2.5}}")
    assert [job["class_weight"] for job in jobs] == [
        {"1.10": 2, "1.1": 3},
        "balanced",
        {">50K": 7, "a,b": 1, "12:30": 4, "null": 5},
    ]
    assert jobs[0]["costs"] == {"true": {"1_0": 2.5}}


def test_mapping_keys_are_column_names_in_config_groups(load_options):
    constraints = "model.monotonic_cst={Debt ratio (%):1,1.10:-1,0:1}"
    codes = "data.special_values={Debt ratio (%):[-7,-8],1.10:[9.5]}"
    (job,) = load_options("model=slp_lvc", "data=file", "data.path=a.csv", constraints, codes)
    assert job["model"]["monotonic_cst"] == {"Debt ratio (%)": 1, "1.10": -1, 0: 1}
    assert job["data"]["special_values"] == {"Debt ratio (%)": [-7, -8], "1.10": [9.5]}


def test_config_file_names_are_read_as_written(load_options):
    write_config("data/custom.yaml", "defaults: [file, _self_]\npath: 1.10\ngroup: 010\ntime: ~")
    write_config(
        "experiment/custom.yaml",
        """# @package _global_
data: {target: 1_1, drop: [1.10, no, 12:30, null, -1], weight: null, test_fraction: 1e-1}
class_weight: {1.10: 2, 1.1: 3, null: 4, 5: 6}
costs: {yes: {no: 1.50}}
hydra: {sweeper: {params: {data.sheet: "1.10,2024_01", positive: 1.20}}}
""",
    )
    first, second = load_options("-m", "--config-dir=configs", "data=custom", "experiment=custom")
    expected = {"path": "1.10", "group": "010", "time": None, "target": "1_1", "weight": None}
    expected |= {"drop": ["1.10", "no", "12:30", "null", -1], "test_fraction": 0.1, "sheet": "1.10"}
    assert {key: first["data"][key] for key in expected} == expected
    assert first["class_weight"] == {"1.10": 2, "1.1": 3, "null": 4, 5: 6}
    assert first["costs"] == {"yes": {"no": 1.5}}
    assert (second["data"]["sheet"], second["positive"]) == ("2024_01", "1.20")


def test_numeric_names_select_columns_in_train_resume_and_predict(cli):
    names = ["1.1", "1.10", "1_2", "1_1", *"abcdefghij"]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 14)).round(2), columns=names)
    table.assign(**{"1_1": ["1_0", "10"] * 30}).to_csv("table.csv", index=False)
    data_options = "data=file", "data.path=table.csv", "data.target=1_1", "data.drop=[1.10,1_2,-1]"
    rule_options = "class_weight={1_0:3}", "positive=1_0", "data.exact_labels=true"
    cli("train", *FAST_OPTIONS, *data_options, *rule_options, "hydra.run.dir=1.50")
    Path("1.50/metrics.json").unlink()
    cli("train", "resume=1.50")
    run_metrics, model = read_metrics("1.50"), read_model("1.50/model.safetensors")
    assert (run_metrics["target"], run_metrics["features"]) == ("1_1", ["1.1", *"abcdefghi"])
    assert model.classes.tolist() == ["10", "1_0"]
    assert (model.training.class_weight, model.decision_rule.positive) == ([1, 3], 1)

    options = "input=table.csv", "keep=[1.10]", "costs={1_0:{10:1e9}}"
    cli("predict", "model_path=1.50/model.safetensors", *options)
    predictions = pd.read_csv("predictions.csv", dtype={"prediction": str})
    assert predictions["1.10"].equals(table["1.10"]) and set(predictions["prediction"]) == {"1_0"}


@pytest.mark.parametrize(
    "key",
    [
        *("hydra.run.dir", "hydra.sweep.dir", "resume", "output", "input", "model_path", "out"),
        *("data.path", "+logger.save_dir", "+trainer.default_root_dir", "+callbacks.x.dirpath"),
    ],
)
def test_tilde_in_path_is_home_directory(key, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert parse_argument(f"{key}=~") == str(tmp_path)
    expected = [str(tmp_path / "a"), str(tmp_path / "b c"), str(Path.cwd() / "~backup.csv")]
    assert parse_argument(f"{key}=~/a,'~/b c',~backup.csv") == expected
    assert parse_argument("data.target=~/a") == "~/a"


def test_run_directory_is_created_in_home_directory(load_options, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write_config("experiment/home.yaml", "# @package _global_\nhydra: {sweep: {dir: ~/sweep}}")
    load_options("hydra.run.dir=~/run${seed}")
    load_options("-m", "--config-dir=configs", "experiment=home")
    assert sorted(path.name for path in Path("home").iterdir()) == ["run0", "sweep"]
    assert not Path("~").exists()
