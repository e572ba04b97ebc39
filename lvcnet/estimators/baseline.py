"""The scikit-learn estimator for the baselines of the LVC paper."""

from lvcnet.estimators.base import Classifier
from lvcnet.estimators.parameters import with_settings


@with_settings("mlp", "mnn")
class BaselineClassifier(Classifier):
    """The neural network baselines of the LVC paper.

    ``recipe="mlp"`` trains the two-layer perceptron, `lvcnet.MLP`. ``recipe="mnn"`` trains the
    modular network, `lvcnet.ModularNetwork`.

    See Also
    --------
    lvcnet.SLPLVCClassifier : A layer of perceptrons followed by trained centroids.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from lvcnet.estimators import BaselineClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> classifier = BaselineClassifier(recipe="mlp", random_state=0).fit(X, y)
    >>> classifier.predict(X[:2])
    array([0, 0])
    """

    recipe: str = "mlp"
