"""Run the documentation's examples, and check its links and the README's printed output."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from types import ModuleType

import pandas as pd
import pytest

from lvcnet import KNNLVCClassifier
from lvcnet.registry import MODELS
from tests.conftest import import_onnxruntime, make_mixed_table

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
MANUAL_PAGES = sorted(ROOT.glob("docs/*.md"))
DECIMAL_NUMBER = re.compile(r"(-?\d+\.\d+)")


def read_code_blocks(page):
    """Return (language, code) pairs. `console` marks output and commands that are not run."""
    return re.findall(r"(?ms)^```(sh|python|c|console)\n(.*?)^```", page.read_text("utf-8"))


def read_anchors(page):
    """Return the anchors that GitHub and MyST derive from the headings of `page`."""
    headings = re.findall(r"(?m)^#+ (.+)$", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def matches_decimal(expected, actual):
    """Require the same precision, and allow one unit in the last digit for CPU differences."""
    expected, actual = Decimal(expected), Decimal(actual)
    tolerance = Decimal(10) ** expected.as_tuple().exponent
    return expected.same_quantum(actual) and abs(expected - actual) <= tolerance


def matches_line(expected, actual):
    """Compare decimal numbers with `matches_decimal`, and all other text exactly."""
    expected_parts, actual_parts = DECIMAL_NUMBER.split(expected), DECIMAL_NUMBER.split(actual)
    has_same_text = expected_parts[::2] == actual_parts[::2]
    return has_same_text and all(map(matches_decimal, expected_parts[1::2], actual_parts[1::2]))


@pytest.fixture
def run_example(cli, capsys, monkeypatch):
    """Return a function that runs one code block in a temporary directory and returns its output.

    The Python blocks of one test share a namespace.
    """
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setitem(sys.modules, "example", example := ModuleType("example"))
    # code.md registers a recipe, which must not leak into other tests.
    entry = MODELS["slp_lvc"]
    monkeypatch.setitem(MODELS, "slp_lvc", entry._replace(recipes=dict(entry.recipes)))

    def run_block(page, language, code):
        if language == "c":
            Path("main.c").write_text(code)
        elif language == "sh" and code.startswith("lvcnet-"):
            # Runs in this process, which has already imported the libraries.
            commands = map(shlex.split, code.replace("\\\n", "").splitlines())
            return "".join(
                cli(name.removeprefix("lvcnet-"), *arguments) for name, *arguments in commands
            )
        elif language == "sh":
            return subprocess.check_output(["bash", "-ec", code], text=True)
        elif language == "python" and page.name == "export.md":
            import_onnxruntime()
            block_imports = "import sys; sys.modules['torch'] = sys.modules['lvcnet'] = None\n"
            command = [sys.executable, "-W", "error", "-c", block_imports + code]
            return subprocess.check_output(command, text=True)
        elif language == "python":
            exec(code, vars(example))
        return capsys.readouterr().out

    return run_block


@pytest.mark.parametrize("page", [README, *MANUAL_PAGES], ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        assert not anchor or anchor in read_anchors(path)


def test_benchmarks_page_names_existing_scripts():
    names = set(re.findall(r"(\w+\.py)\b", (ROOT / "docs/benchmarks.md").read_text("utf-8")))
    assert names
    assert names <= {path.name for path in ROOT.glob("scripts/benchmarks/*.py")}


@pytest.mark.parametrize("page", MANUAL_PAGES, ids=lambda page: page.name)
def test_manual_examples_run(page, run_example):
    for language, code in read_code_blocks(page):
        run_example(page, language, code)


def test_readme_examples_print_documented_output(run_example):
    """Each line of a `console` block that follows an example must be in that example's output."""
    output, compared_block_count = None, 0
    for language, code in read_code_blocks(README):
        if language != "console":
            output = run_example(README, language, code)
        elif output is not None:
            for expected in code.splitlines():
                is_printed = any(matches_line(expected, line) for line in output.splitlines())
                assert is_printed, f"README.md shows {expected!r}, but the output is:\n{output}"
            output, compared_block_count = None, compared_block_count + 1
    assert compared_block_count == 2


@pytest.mark.parametrize(
    ("actual", "is_match"),
    [
        ("accuracy 97.10% of 69 rows, margin 5.1", True),
        ("accuracy 97.09% of 69 rows, margin 5.2", True),
        ("accuracy 97.12% of 69 rows, margin 5.1", False),
        ("accuracy 97.10% of 69 rows, margin 5.3", False),
        ("accuracy 97.10% of 69 rows, margin -5.1", False),
        ("accuracy 97.10% of 69 rows, margin 5.14", False),
        ("accuracy 97.10% of 70 rows, margin 5.1", False),
        ("recall 97.10% of 69 rows, margin 5.1", False),
        ("accuracy 97.10% of 69 rows", False),
    ],
)
def test_output_comparison_tolerates_only_last_digit_differences(actual, is_match):
    assert matches_line("accuracy 97.10% of 69 rows, margin 5.1", actual) == is_match


def test_dask_example_matches_local_predictions(tmp_path):
    [(_, code)] = read_code_blocks(ROOT / "docs/large-tables.md")
    namespace = {"__name__": "example"}
    exec(code, namespace)
    rows, y = make_mixed_table()
    model = KNNLVCClassifier(steps=20, teacher="none").fit(rows, y)
    rows.loc[7, "size"] = 1e9
    for index, partition in enumerate([rows[:100], rows[:0], rows[100:101], rows[101:]]):
        partition.to_parquet(tmp_path / f"part.{index}.parquet")
    with namespace["Client"](n_workers=1, threads_per_worker=2, dashboard_address=None):
        table = namespace["dd"].read_parquet(tmp_path)
        namespace["predict_table"](table, model).to_parquet(tmp_path / "output")
    predictions = pd.read_parquet(tmp_path / "output")
    assert predictions["prediction"].tolist() == model.predict(rows).tolist()
    assert predictions["accepted"].tolist() == model.accepts(rows).tolist() != [True] * len(rows)
