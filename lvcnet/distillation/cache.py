"""The file that spares a resumed fit from fitting the teacher and selecting the student's size."""

from pathlib import Path
from typing import NamedTuple, Self

import safetensors
import safetensors.torch
from torch import Tensor

from lvcnet.atomic import write_atomically
from lvcnet.datasets.training_data import TrainingData


class DistillationCache(NamedTuple):
    """Named tensors in the file `path`, which are valid for `key`. Without a path it is empty."""

    path: Path | None = None
    key: str = ""

    @classmethod
    def from_task(cls, path: Path | None, task: TrainingData) -> Self:
        return cls(path, f"{task.origin.fingerprint} {task.seed} {task.n_train} {task.n_features}")

    def read_tensors(self) -> dict[str, Tensor]:
        if self.path is None or not self.path.exists():
            return {}
        with safetensors.safe_open(self.path, "pt") as file:
            names = file.keys() if file.metadata() == {"key": self.key} else []
            return {name: file.get_tensor(name).clone() for name in names}

    def add_tensors(self, tensors: dict[str, Tensor]) -> None:
        if self.path is not None:
            # safetensors rejects tensors that share memory.
            copies = {name: tensor.clone() for name, tensor in tensors.items()}
            content = safetensors.torch.save(self.read_tensors() | copies, {"key": self.key})
            write_atomically(self.path, content)
