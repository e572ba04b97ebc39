"""Conditions for dispatching to compiled kernels, and context managers for torch's modes."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import torch
from torch import Tensor

# For a smaller batch, importing Numba costs more time than the kernel saves.
MIN_KERNEL_ROWS = 2048
# The corresponding limit once the search kernels have been imported.
_MIN_LOADED_KERNEL_ROWS = 8

_min_kernel_rows = ContextVar("min_kernel_rows", default=MIN_KERNEL_ROWS)


@contextmanager
def force_cpu_kernels() -> Iterator[None]:
    """Use the CPU kernels for any batch size, where repeated calls amortize importing Numba."""
    token = _min_kernel_rows.set(1)
    try:
        yield
    finally:
        _min_kernel_rows.reset(token)


def use_cpu_default_device() -> AbstractContextManager[object]:
    """Return a context that overrides the caller's `torch.set_default_device` with the CPU."""
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")


@contextmanager
def disable_grad_on_cpu() -> Iterator[None]:
    """Disable autograd and select the CPU kernels and device, for work between gradient steps."""
    with torch.no_grad(), force_cpu_kernels(), use_cpu_default_device():
        yield


def is_traced(*tensors: Tensor) -> bool:
    """Return whether a compiler, exporter or `torch.func` transform records the operations."""
    return (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or any(torch.func.debug_unwrap(tensor) is not tensor for tensor in tensors)
    )


def supports_cpu_kernel(x: Tensor, *, allow_small_batch: bool) -> bool:
    """Return whether `x` is on the CPU and has enough rows to justify a Numba kernel.

    `allow_small_batch` lowers the row limit if the kernels are already imported. The torch and
    Numba paths round differently, so it must be False for logits, which must not depend on
    earlier calls.
    """
    if not x.is_cpu:
        return False
    if len(x) >= _min_kernel_rows.get():
        return True
    return (
        allow_small_batch
        and len(x) >= _MIN_LOADED_KERNEL_ROWS
        and "lvcnet.ops.numba.search" in sys.modules
    )
