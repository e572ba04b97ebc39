"""Validation, estimator parameters and documentation derive from a setting's declaration."""

import math
import runpy
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated

import pytest
from pydantic import Field

from lvcnet import InputError
from lvcnet.estimators.base import Classifier
from lvcnet.estimators.parameters import with_settings
from lvcnet.registry import MODELS, RECIPES, ModelEntry
from lvcnet.settings import get_parameter_specs
from lvcnet.training.tuned import TunedKNNLVC
from tests.conftest import make_blobs

ROOT = Path(__file__).parents[1]


@dataclass(frozen=True, kw_only=True)
class ShiftedRecipe(TunedKNNLVC):
    shift: Annotated[float, Field(description="A constant offset.", gt=-1, lt=1)] = 0.5


def test_declared_setting_is_documented_stored_and_validated(monkeypatch):
    entry = ModelEntry("", "", {"shifted": f"{__name__}.ShiftedRecipe"})
    monkeypatch.setitem(MODELS, "shifted", entry)

    @with_settings("shifted")
    class Estimator(Classifier):
        pass

    assert "Must be a number, above -1 and below 1. Default: 0.5" in Estimator.__doc__
    estimator = Estimator(shift=0.25, steps=5, teacher="none").fit(*make_blobs())
    assert estimator.model_.training.settings["shift"] == 0.25
    with pytest.raises(InputError, match="shift must be a number, above -1 and below 1, got 1"):
        Estimator(shift=1).fit(*make_blobs())


@pytest.mark.parametrize("recipe_name", RECIPES)
def test_recipe_rejects_invalid_setting_values(recipe_name):
    recipe_class = resolve_name(RECIPES[recipe_name])
    mistyped_values = {int: [1.5, True], float: [True], bool: [1]}
    for name, spec in get_parameter_specs(recipe_class).items():
        invalid_values = [-1, "fast", math.nan, math.inf, *mistyped_values.get(spec.value_type, [])]
        if spec.default is not None:
            invalid_values.append(None)
        for value in invalid_values:
            with pytest.raises(InputError, match=f"^{name} must be"):
                recipe_class(**{name: value})


def test_settings_page_matches_declarations():
    script = runpy.run_path(str(ROOT / "scripts/settings_table.py"))
    page = (ROOT / "docs/settings.md").read_text()
    assert script["format_settings_table"]() in page, "docs/settings.md is stale: run make docs"


def test_load_and_predict_do_not_import_lightning():
    code = "import sys, pandas, lvcnet;"
    for kind in "slp_lvc", "plc":
        code += f"lvcnet.load('{kind}.safetensors').predict(pandas.read_csv('rows.csv'));"
    code += "assert not {'lightning', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT / "tests/fixtures/format1", check=True)
