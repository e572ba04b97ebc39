"""`EpochLoop` gives the same result with and without Lightning."""

import pytest
import torch
from lightning import Callback

from lvcnet.training.lightning.epoch_module import LitEpochs
from lvcnet.training.lightning.trainers import isolate_torch_state, run_trainer
from lvcnet.training.loop import EpochLoop
from tests.conftest import make_blobs
from tests.training.conftest import TUNED_RECIPES, build_short_recipe, build_task, build_trainer

EPOCH_COUNT, EPOCH_STEPS = 12, 10


@pytest.mark.parametrize("observes_steps", [False, True])
@pytest.mark.parametrize("stops_early", [False, True])
@pytest.mark.parametrize("name", TUNED_RECIPES)
def test_run_epochs_equals_lightning_module(name, stops_early, observes_steps):
    # The classes overlap, so the validation loss soon stops improving.
    task = build_task(*make_blobs(300, 2, 30, spread=12), n_train=200)
    recipe = build_short_recipe(name, steps=EPOCH_COUNT * EPOCH_STEPS)
    patience = 2 if stops_early else EPOCH_COUNT
    # With any callback, Lightning runs every step instead of only the last of each epoch.
    trainer = build_trainer(callbacks=[Callback()] if observes_steps else [])
    with isolate_torch_state(task.n_features):
        loop = EpochLoop(recipe.module(task).learner, EPOCH_COUNT, patience)
        loop.learner.epoch_steps = EPOCH_STEPS
        loop.run_epochs()
        module = LitEpochs(recipe.module(task).learner, EPOCH_COUNT, patience)
        run_trainer(trainer, module, None)

    direct, lightning = loop.state, module.loop.state
    assert module.steps_outside_lightning == (0 if observes_steps else EPOCH_STEPS - 1)
    assert (direct.epochs_done < EPOCH_COUNT) == stops_early
    assert direct.history == lightning.history
    assert direct.best.number == lightning.best.number
    if stops_early:
        assert direct.best.number == direct.epochs_done - patience
    torch.testing.assert_close(direct.best.weights, lightning.best.weights, rtol=0, atol=0)
    restored_weights = loop.learner.network.state_dict()
    torch.testing.assert_close(restored_weights, lightning.validation_weights, rtol=0, atol=0)
