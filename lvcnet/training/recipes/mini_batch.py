"""The settings that the tuned recipes share."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from lvcnet.datasets.training_data import TrainingData
from lvcnet.training.mini_batch_learner import MiniBatchOptions
from lvcnet.training.recipes.base import DistilledRecipe, EpochRecipe, MaxEpochs, Patience

_DISTILLATION_NOISE = 0.05


@dataclass(frozen=True, kw_only=True)
class MiniBatchRecipe(DistilledRecipe, EpochRecipe):
    """A recipe that trains with a `MiniBatchLearner`."""

    max_epochs: MaxEpochs = 20
    patience: Patience = 10
    steps: Annotated[
        int | None,
        Field(description="Optimizer steps over all epochs. Automatic: more for more rows.", ge=1),
    ] = None
    batch_size: Annotated[
        int | None,
        Field(
            description="Rows per step, over all processes. Automatic: 256, or 512 for SLP-LVC "
            "from 10,000 rows.",
            ge=1,
        ),
    ] = None
    learning_rate: Annotated[
        float | None,
        Field(
            description="Peak of the one-cycle schedule. Automatic: 0.03, or 0.015 for SLP-LVC "
            "on hard labels and for a distilled plc.",
            ge=0,
        ),
    ] = None
    noise: Annotated[
        float | None,
        Field(
            description="Input noise at 4,000 rows, relative to the within-class standard "
            "deviation. Automatic: 0.05 with a teacher, else higher with more label noise.",
            ge=0,
        ),
    ] = None
    use_all_rows: Annotated[
        bool, Field(description="Fine-tune the best epoch on the training and validation rows.")
    ] = True
    time_limit: Annotated[
        float | None,
        Field(
            description="Seconds for the whole fit, teacher included. Stages are shortened to meet "
            "it, so the result then depends on the machine's speed. Automatic: no limit.",
            gt=0,
        ),
    ] = None
    max_bytes: Annotated[
        int | None,
        Field(
            description="Flash for the int8 C export on a Cortex-M0, code included. The model is "
            "then pruned and quantized to fit. Automatic: no limit, and floating point.",
            ge=1,
        ),
    ] = None

    @property
    def ramp_feature_count(self) -> int | None:
        """The number of ramps among the encoder's features, or None for the default."""
        return None

    def get_default_step_count(self, n_rows: int, *, is_distilled: bool = False) -> float:
        return max(500, 1500 * (n_rows / 4000) ** 0.6)

    def get_default_batch_size(self, n_rows: int) -> int:
        return 256

    def get_hard_label_noise(self, label_noise: float) -> float:
        """Return the default input noise for training without a teacher."""
        return 0.25 + 0.35 * label_noise

    def get_default_learning_rate(self, *, is_distilled: bool) -> float:
        return 0.03

    def resolve_noise_and_learning_rate(
        self, *, is_distilled: bool, label_noise: float = 0.0
    ) -> tuple[float, float]:
        """Return `noise` and `learning_rate`, with the default in place of None."""
        noise = _DISTILLATION_NOISE if is_distilled else self.get_hard_label_noise(label_noise)
        learning_rate = self.get_default_learning_rate(is_distilled=is_distilled)
        return (
            noise if self.noise is None else self.noise,
            learning_rate if self.learning_rate is None else self.learning_rate,
        )

    def resolve_options(self, task: TrainingData) -> MiniBatchOptions:
        """Resolve the automatic settings for `task`."""
        noise, learning_rate = self.resolve_noise_and_learning_rate(
            is_distilled=task.transfer_set is not None, label_noise=task.label_noise
        )
        shards = task.origin.shards
        n_rows = task.n_rows + (0 if shards is None else shards.n_rows)
        steps = self.steps or self.get_default_step_count(
            n_rows, is_distilled=task.transfer_set is not None
        )
        batch_size = self.batch_size or self.get_default_batch_size(n_rows)
        return MiniBatchOptions(steps, batch_size, learning_rate, noise, self.use_all_rows)
