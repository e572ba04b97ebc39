"""Availability checks for the Triton search. Where it cannot run, the caller uses torch."""

import warnings
from importlib.util import find_spec

import torch
from torch import Tensor

# The kernel multiplies in tf32x3, which needs this compute capability and is absent from ROCm.
_MIN_COMPUTE_CAPABILITY = 8
_is_supported_by_device: dict[torch.device, bool] = {}


def has_kernel(x: Tensor) -> bool:
    """Return whether the Triton kernel runs on the device of `x`.

    The first call for a device launches the kernel, since only a launch detects a missing C
    compiler.
    """
    if not x.is_cuda:
        return False
    if x.device not in _is_supported_by_device:
        is_supported = (
            torch.version.hip is None
            and find_spec("triton") is not None
            and torch.cuda.get_device_capability(x.device)[0] >= _MIN_COMPUTE_CAPABILITY
        )
        _is_supported_by_device[x.device] = is_supported
        if is_supported:
            origin = x.new_zeros(1, x.shape[1])
            search_neighbors(origin, origin, 1, None, 0, None)
    return _is_supported_by_device[x.device]


def search_neighbors(
    x: Tensor,
    centroids: Tensor,
    k: int,
    labels: Tensor | None,
    n_classes: int,
    keep_mask: Tensor | None,
) -> tuple[Tensor, Tensor] | None:
    """Return (distances, indices). If Triton fails, disable it for the device and return None."""
    try:
        from lvcnet.ops.triton import search_kernel

        return search_kernel.launch_search(x, centroids, k, labels, n_classes, keep_mask)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton has no dedicated exception class for a failed build
        _is_supported_by_device[x.device] = False
        warnings.warn(f"Triton failed on {x.device}, falling back to torch: {error}", stacklevel=2)
        return None
