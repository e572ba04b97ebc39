"""Low-overhead optimizer steps: eager on any device, and replayed from a CUDA graph on a GPU."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.adamw import adamw
from torch.optim.lr_scheduler import LRScheduler

_STEPS_BEFORE_CAPTURE = 3


class OptimizerStepRunner:
    """Applies `compute_gradients(*batch)` with AdamW, without device syncs.

    `after_step` replaces the optimizer's post-step hook in steps that bypass `Optimizer.step`.
    """

    use_graphs = True

    def __init__(
        self,
        compute_gradients: Callable[..., Sequence[Tensor]],
        optimizer: Optimizer,
        after_step: Callable[[], None] = lambda: None,
    ) -> None:
        self.compute_gradients, self.optimizer = compute_gradients, optimizer
        self.after_step = after_step
        self.parameters = optimizer.param_groups[0]["params"]
        self.device = self.parameters[0].device
        self.graph: torch.cuda.CUDAGraph | None = None
        self.inputs: list[Tensor] = []
        self.eager_steps = 0

    def run_steps(self, scheduler: LRScheduler, *batches: Tensor) -> None:
        """Take one step for each index along the first dimension of `batches`."""
        use_graph = self.use_graphs and self.device.type == "cuda"
        step = self._run_graphed_step if use_graph else self._run_eager_step
        if not use_graph and self.optimizer.state and self.optimizer.defaults["fused"]:
            step = self._run_functional_step
        with torch.cuda.device(self.device if use_graph else -1):
            for batch in zip(*batches, strict=True):
                step(*batch)
                scheduler.step()

    def release_graph(self) -> None:
        """Free the graph now: garbage collection during a later capture would break it."""
        if self.graph is not None:
            self.optimizer.zero_grad()  # the gradients live in the graph's memory
            self.graph.reset()
        self.graph, self.inputs = None, []

    def _run_eager_step(self, *batch: Tensor) -> None:
        for parameter, gradient in zip(
            self.parameters, self.compute_gradients(*batch), strict=True
        ):
            # The fused update reads memory in order, and a gradient may come back transposed.
            parameter.grad = gradient.contiguous()
        self.optimizer.step()

    def _run_functional_step(self, *batch: Tensor) -> None:
        """Update as `_run_eager_step` does, without the half of its time that is bookkeeping."""
        gradients = [gradient.contiguous() for gradient in self.compute_gradients(*batch)]
        group, states = self.optimizer.param_groups[0], self.optimizer.state
        first_moments, second_moments, step_counts = (
            [states[parameter][key] for parameter in self.parameters]
            for key in ("exp_avg", "exp_avg_sq", "step")
        )
        with torch.no_grad():
            adamw(
                self.parameters,
                gradients,
                first_moments,
                second_moments,
                [],
                step_counts,
                fused=True,
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                **{key: group[key] for key in ("lr", "weight_decay", "eps", "amsgrad", "maximize")},
            )
        self.after_step()

    def _run_graphed_step(self, *batch: Tensor) -> None:
        if self.graph is None:
            # Without an explicit stream, a capture would use the first GPU's.
            side_stream = torch.cuda.Stream(self.device)
            side_stream.wait_stream(torch.cuda.current_stream(self.device))
            if self.eager_steps < _STEPS_BEFORE_CAPTURE:
                # Capture needs warm-up steps on a side stream. Real steps are used for that.
                with torch.cuda.stream(side_stream):
                    self._run_eager_step(*batch)
                torch.cuda.current_stream(self.device).wait_stream(side_stream)
                self.eager_steps += 1
                return
            self._capture_graph(side_stream, batch)
        assert self.graph is not None
        learning_rate, *inputs = self.inputs
        learning_rate.fill_(self.optimizer.param_groups[0]["lr"])
        for static_input, value in zip(inputs, batch, strict=True):
            static_input.copy_(value)
        self.graph.replay()

    def _capture_graph(self, stream: torch.cuda.Stream, batch: tuple[Tensor, ...]) -> None:
        """The graph reads the learning rate from a tensor; the scheduler keeps setting a float."""
        group = self.optimizer.param_groups[0]
        original_options = {"lr": group["lr"], "capturable": group["capturable"]}
        learning_rate = torch.zeros((), dtype=torch.float32, device=self.device)
        self.inputs = [learning_rate, *(tensor.clone() for tensor in batch)]
        self.graph = torch.cuda.CUDAGraph()
        group.update(lr=learning_rate, capturable=True)
        try:
            with torch.cuda.graph(self.graph, stream=stream):
                self._run_eager_step(*self.inputs[1:])
        finally:
            group.update(original_options)
