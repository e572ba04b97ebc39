"""The docstrings that `with_settings` generates are valid numpydoc and match the constructors."""

from inspect import signature

import pytest
from numpydoc.docscrape import NumpyDocString
from numpydoc.validate import validate

from lvcnet.estimators import BaselineClassifier, KNNLVCClassifier, SLPLVCClassifier
from lvcnet.estimators.base import Classifier
from lvcnet.estimators.parameters import with_settings
from lvcnet.settings import get_parameter_specs
from lvcnet.training.recipes.paper import PaperSLPLVC
from lvcnet.training.tuned import TunedSLPLVC
from plc import PiecewiseLinearClassifier

# Unknown or misordered sections, a missing docstring, and parameters that are undocumented,
# unknown, misordered, untyped, undescribed or malformed.
VALIDATION_CODES = {"GL06", "GL07", "GL08", "PR01", "PR02", "PR03", "PR04", "PR07", "PR10"}


def get_entries(estimator_class, section):
    return {entry.name: entry for entry in NumpyDocString(estimator_class.__doc__)[section]}


@pytest.mark.parametrize(
    "estimator_class",
    [SLPLVCClassifier, KNNLVCClassifier, BaselineClassifier, PiecewiseLinearClassifier],
)
def test_class_docstring_is_valid_and_matches_signature(estimator_class):
    errors = validate(f"{estimator_class.__module__}.{estimator_class.__name__}")["errors"]
    assert [error for error in errors if error[0] in VALIDATION_CODES] == []
    parameter_names = list(signature(estimator_class).parameters)
    assert list(get_entries(estimator_class, "Parameters")) == parameter_names


def test_setting_entries_have_type_description_and_recipe_defaults():
    entries = get_entries(SLPLVCClassifier, "Parameters")
    texts = {name: " ".join(entry.desc) for name, entry in entries.items()}
    for recipe_class in TunedSLPLVC, PaperSLPLVC:
        for name, spec in get_parameter_specs(recipe_class).items():
            assert spec.description in texts[name]
    assert entries["k"].type == "int, default=None"
    assert entries["teacher"].type == '{"committee", "none"} or classifier, default=None'
    assert entries["activation"].type == '{"tanh", "linear"}, default=None'
    assert 'Must be an integer, at least 1. Default: 1 for "tuned", 3 for "paper".' in texts["k"]
    assert 'Default: automatic for "tuned".' in texts["centroids_per_class"]
    assert 'Default: 10 for "paper".' in texts["centroids_per_class"]


def test_recipe_entry_has_subclass_choices_and_default():
    recipe_entry = get_entries(BaselineClassifier, "Parameters")["recipe"]
    assert recipe_entry.type == '{"mlp", "mnn"}, default="mlp"'


def test_generated_sections_merge_with_subclass_sections():
    @with_settings("knn_lvc")
    class Estimator(Classifier):
        """Summary line.

        Attributes
        ----------
        module_ : KNNLVC
            Replaces the shared entry.
        radius_ : float
            First paragraph.

            Second paragraph.

        Examples
        --------
        >>> Estimator().verbose
        False

        Parameters
        ----------
        verbose : bool, default=False
            A parameter that is not a recipe setting.
        """

        verbose: bool = False

    docstring, attributes = NumpyDocString(Estimator.__doc__), get_entries(Estimator, "Attributes")
    assert docstring["Summary"] == ["Summary line."]
    assert docstring["Examples"] == [">>> Estimator().verbose", "False"]
    assert list(get_entries(Estimator, "Parameters")) == list(signature(Estimator).parameters)
    attribute_names = [entry.name for entry in docstring["Attributes"]]
    assert attribute_names == [*get_entries(Classifier, "Attributes"), "radius_"]
    assert attributes["module_"].type == "KNNLVC"
    assert attributes["radius_"].desc == ["First paragraph.", "", "Second paragraph."]


def test_subclass_without_docstring_gets_generated_sections():
    @with_settings("knn_lvc")
    class Estimator(Classifier):
        pass

    assert NumpyDocString(Estimator.__doc__)["Summary"] == ["Estimator."]
    assert list(get_entries(Estimator, "Parameters")) == list(signature(Estimator).parameters)
