"""Construction of a fitted estimator from a `Model` or a model file."""

from dataclasses import fields
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from lvcnet.estimators.base import SHARED_PARAMETERS
from lvcnet.model import Model
from lvcnet.registry import MODELS
from lvcnet.serialization.model_file import read_model


def wrap(model: Model) -> Any:
    """Create the fitted scikit-learn estimator for a model.

    Parameters
    ----------
    model : lvcnet.model.Model
        A fitted model, such as the result of `lvcnet.training.finishing.calibrated_model`. It is
        not copied.

    Returns
    -------
    estimator : object
        The estimator for ``model.kind``, with the parameters that the model was trained with. A
        model does not store a custom teacher, so `teacher` is None in that case.

    See Also
    --------
    lvcnet.load : Create the estimator from a model file.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from lvcnet import KNNLVCClassifier
    >>> from lvcnet.estimators import wrap
    >>> X, y = load_iris(return_X_y=True)
    >>> model = KNNLVCClassifier(k=3, teacher="none", random_state=0).fit(X, y).model_
    >>> classifier = wrap(model)
    >>> classifier.k, classifier.predict(X[:2])
    (3, array([0, 0]))
    """
    estimator_class, training = resolve_name(MODELS[model.kind].estimator), model.training
    setting_names = {field.name for field in fields(estimator_class)} - SHARED_PARAMETERS
    settings = {name: value for name, value in training.settings.items() if name in setting_names}
    if settings.get("teacher") not in ("committee", "none"):  # a custom teacher's class name
        settings.pop("teacher", None)
    class_weight: Any = training.class_weight
    if isinstance(class_weight, list):
        class_weight = dict(zip(model.classes.tolist(), class_weight, strict=True))
    columns = model.encoder.columns
    numeric_columns = [column for column in columns if column.kind == "number"]
    codes = {item.name: item.special_values for item in numeric_columns if item.special_values}
    estimator = estimator_class(
        missing=columns[0].missing_tokens or None,
        special_values=codes or None,
        recipe=training.recipe,
        class_weight=class_weight,
        exact_labels=model.schema.exact_labels,
        random_state=training.settings.get("seed"),
        **model.decision_rule.to_settings(model.classes),
        **settings,
    )
    return estimator._set_model(model)


def load(path: str | Path) -> Any:
    """Load a fitted estimator from a model file.

    Unlike unpickling, loading executes no code from the file.

    Parameters
    ----------
    path : str or pathlib.Path
        A file written by an estimator's `save` method or by ``lvcnet-train``.

    Returns
    -------
    estimator : object
        The fitted estimator, such as an `SLPLVCClassifier`, with the parameters that it was trained
        with. It predicts on the CPU, and has no `history_` or `dropped_columns_`.

    Raises
    ------
    InputError
        If the file does not exist, is corrupt, or is not a model file.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.datasets import load_iris
    >>> from lvcnet import KNNLVCClassifier, load
    >>> X, y = load_iris(return_X_y=True)
    >>> classifier = KNNLVCClassifier(teacher="none", random_state=0).fit(X, y)
    >>> with TemporaryDirectory() as directory:
    ...     classifier.save(f"{directory}/iris.safetensors")
    ...     loaded = load(f"{directory}/iris.safetensors")
    >>> loaded.predict(X[:2])
    array([0, 0])
    """
    return wrap(read_model(path))
