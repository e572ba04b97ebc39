"""The validation and test metrics of one grid point."""

from dataclasses import dataclass, field
from typing import Any

import torch

from lvcnet.datasets.encoding import encode_table, split_validation
from lvcnet.datasets.sources import TrainTestSplit
from lvcnet.datasets.tensors import LabeledTensors
from lvcnet.datasets.training_data import TrainingData
from lvcnet.errors import DivergenceError
from lvcnet.metrics import ClassificationMetrics, evaluate_model
from lvcnet.training.fit import fit_model
from lvcnet.training.learner import compute_accuracy
from lvcnet.training.lightning.trainers import create_silent_trainer, isolate_torch_state
from lvcnet.training.loop import EpochLoop
from lvcnet.training.recipes.base import DistilledRecipe, EpochRecipe, Recipe

Metrics = dict[str, Any]


@dataclass
class Evaluator:
    """Fits recipes on one split with one seed."""

    split: TrainTestSplit
    seed: int
    _encodings: dict[object, tuple[TrainingData, LabeledTensors]] = field(default_factory=dict)

    def evaluate_recipe(self, recipe: Recipe) -> Metrics:
        try:
            if isinstance(recipe, EpochRecipe) and not isinstance(recipe, DistilledRecipe):
                return self.evaluate_network(recipe)
            return self.evaluate_pipeline(recipe)
        except DivergenceError:  # without a validation score, this grid point is never selected
            return {"diverged": True}

    def evaluate_pipeline(self, recipe: Recipe) -> Metrics:
        """Fit as `lvcnet-train` does."""
        train, test = self.split
        assert test is not None
        with create_silent_trainer() as trainer:
            model = fit_model(recipe, train, trainer, self.seed).model
        training_metrics = {
            name: value
            for name, value in model.training.to_metrics().items()
            if not isinstance(value, list)
        }
        predictions, test_metrics = evaluate_model(model, test)
        accuracy = ClassificationMetrics.from_predictions(model, predictions, "test").accuracy
        return training_metrics | test_metrics | {"test_accuracy": accuracy}

    def evaluate_network(self, recipe: EpochRecipe) -> Metrics:
        """Train the same network as `evaluate_pipeline`, and compute only its accuracies.

        The grids have thousands of tiny fits. Lightning, encoding, calibration and the inspection
        statistics would take most of their time.
        """
        with isolate_torch_state(len(self.split.data.columns)):
            task, test = self._encode_split(recipe)
            learner = recipe.build_learner(recipe.build_network(task), task)
            loop = EpochLoop(learner, recipe.max_epochs, recipe.patience)
            loop.run_epochs()
            loop.end_training(None, lambda _: None)
            result = loop.build_result()
            return result.metadata | {
                f"{name}_accuracy": compute_accuracy(result.final_model.predict(rows.x), rows)
                for name, rows in (("validation", task.validation), ("test", test))
            }

    def _encode_split(self, recipe: Recipe) -> tuple[TrainingData, LabeledTensors]:
        if (key := (recipe.scaling, recipe.validation_fraction)) not in self._encodings:
            train, test = self.split
            assert test is not None
            indices = split_validation(train, recipe.validation_fraction, self.seed)
            _, encoder, task, _ = encode_table(train, indices, recipe.scaling, self.seed)
            x, y = encoder.unchecked(test.to_frame()), torch.from_numpy(test.y)
            self._encodings[key] = task, LabeledTensors(x, y, torch.from_numpy(test.weights))
        return self._encodings[key]
