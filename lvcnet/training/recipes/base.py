"""Base classes of recipes. A recipe trains one kind of network, and its fields are its settings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from lvcnet.datasets.training_data import TrainingData
from lvcnet.errors import InputError
from lvcnet.nn import Network
from lvcnet.ops.dispatch import disable_grad_on_cpu
from lvcnet.preprocessing.numeric import Scaling
from lvcnet.settings import ClassifierInstance, Directions, validate_settings
from lvcnet.training.learner import Learner

if TYPE_CHECKING:
    from lvcnet.training.lightning.recipe_module import LitFit

ValidationFraction = Annotated[
    float,
    Field(
        description="Fraction of rows held out for validation, at most 10,000 rows. With 0, the "
        "reported score is optimistically biased.",
        ge=0,
        lt=1,
    ),
]
MaxEpochs = Annotated[int, Field(description="Maximum number of epochs.", ge=1)]
Patience = Annotated[
    int, Field(description="Epochs without a better validation score before early stopping.", ge=1)
]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The hyperparameters and the training procedure of one model."""

    kind: ClassVar[str]  # a key of `registry.MODELS`
    name: ClassVar[str]  # the value of an estimator's `recipe` parameter
    scaling: ClassVar[Scaling]
    supports_monotonic_cst: ClassVar[bool] = False

    validation_fraction: ValidationFraction = 0.2
    monotonic_cst: Annotated[
        Directions | None,
        Field(
            description="By column, 1 if a higher value must never lower the probability of the "
            "positive class, by default the second, and -1 if it must never raise it. Only a "
            "two-class slp_lvc supports it. Automatic: no constraint.",
        ),
    ] = None

    def __post_init__(self) -> None:
        validate_settings(self)
        if self.has_monotonic_cst and not self.supports_monotonic_cst:
            raise InputError(
                f"monotonic_cst is not supported by {self.kind} with recipe={self.name!r}: only "
                "the tuned slp_lvc has a bounded layer whose weights can guarantee a direction"
            )

    @property
    def has_monotonic_cst(self) -> bool:
        option = [] if self.monotonic_cst is None else self.monotonic_cst
        return any(option.values() if isinstance(option, dict) else option)

    def module(self, task: TrainingData) -> "LitFit":
        """Create the LightningModule that trains a new network on `task`."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class DistilledRecipe(Recipe):
    """A recipe whose training data includes a teacher's transfer set, unless `teacher=none`."""

    validation_fraction: ValidationFraction = 0.15
    teacher: Annotated[
        Literal["committee", "none"] | ClassifierInstance,
        Field(
            description="The teacher for knowledge distillation. committee is the built-in "
            "ensemble; none trains on hard labels, which is faster.",
        ),
    ] = "committee"


@dataclass(frozen=True, kw_only=True)
class EpochRecipe(Recipe):
    """A recipe that trains in epochs, and selects the epoch with the best validation score."""

    max_epochs: MaxEpochs = 100
    patience: Patience = 30

    def build_network(self, task: TrainingData) -> Any:
        """Create the initialized network."""
        raise NotImplementedError

    def build_learner(self, network: Any, task: TrainingData) -> Learner[Any]:
        raise NotImplementedError

    def module(self, task: TrainingData, network: Network | None = None) -> "LitFit":
        """Create the LightningModule that trains on `task`.

        Parameters
        ----------
        task : TrainingData
            The encoded rows, such as ``TableDataModule.table.task``.
        network : torch.nn.Module, optional
            A network to train further. By default a new one is initialized.

        Returns
        -------
        LitFit
            Pass it to ``Trainer.fit`` without a data loader, then call its ``outcome()``.
        """
        from lvcnet.training.lightning.epoch_module import LitEpochs

        with disable_grad_on_cpu():
            network = self.build_network(task) if network is None else network
            learner = self.build_learner(network, task)
        return LitEpochs(learner, self.max_epochs, self.patience)
