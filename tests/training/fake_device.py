"""A fake CUDA or MPS device, for a machine that has neither.

Tensors stay on the CPU, and their storage carries a device tag. Torch's functions propagate the
tag, and raise where a real device would: for mixed devices, `.numpy()`, a CPU generator, and
float64 on MPS. A graph records and replays its operations, and rejects any that would synchronize
with the device. Real kernels, streams, memory and the inside of backward passes are not covered.
"""

from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from lightning.pytorch.accelerators import CUDAAccelerator, MPSAccelerator
from torch import Tensor
from torch.func import debug_unwrap
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lvcnet.ops import torch_search
from lvcnet.ops.triton import search as triton_search

UNCHECKED_FUNCTIONS = {
    "_has_compatible_shallow_copy_type",
    "__set__",
    "view_as",
    "expand_as",
    "_parse_to",
}
# Substrings of the names of operators that synchronize with the device or use host state.
UNCAPTURABLE_OPERATORS = (
    "_local_scalar_dense",
    "nonzero",
    "bincount",
    "unique",
    "masked_select",
    "lift_fresh",
    "equal",
    "isin",
    "rand",
)


def find_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def get_device_tag(tensor):
    """Return the fake device of `tensor`, or None if it is on the host."""
    with torch._C.DisableTorchFunction():
        return getattr(debug_unwrap(tensor).untyped_storage(), "fake_device", None)


def tag_tensors(result, device):
    """Tag every tensor in `result` with `device`, unless that is None, and return `result`."""
    if device is None:
        return result
    for tensor in find_tensors(tuple(result) if isinstance(result, tuple) else result):
        if device.type == "mps" and tensor.dtype == torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        debug_unwrap(tensor).untyped_storage().fake_device = device
    return result


def parse_device_tag(device):
    """Return the indexed CUDA or MPS device that `device` names, or None for any other."""
    device = torch.device(device)
    return torch.device(device.type, device.index or 0) if device.type in ("cuda", "mps") else None


class FakeDeviceMode(TorchFunctionMode):
    """Propagates device tags. `counts` tracks device operations and graph calls."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()
        self.is_capturing = False
        self.current_device = torch.device("cuda", 0)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            return self.get_attribute(function, args[0])
        if name in UNCHECKED_FUNCTIONS or function is torch.device:
            return function(*args, **kwargs)
        if name in ("cpu", "cuda"):
            return self.move_tensor(args[0], parse_device_tag(name))
        if name == "__deepcopy__":  # its memo may hold tensors of other devices
            return tag_tensors(function(*args), get_device_tag(args[0]))
        if function is Tensor.to:
            return self.emulate_tensor_to(*args, **kwargs)
        if function is torch.autograd.grad:
            return tag_tensors(function(*args, **kwargs), get_device_tag(find_tensors(args[0])[0]))
        device = self.infer_result_device(name, args, kwargs)
        if kwargs.get("device") is not None:
            device, kwargs["device"] = parse_device_tag(kwargs["device"]), "cpu"
        if device and kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        self.counts["operations"] += bool(device)
        return tag_tensors(function(*args, **kwargs), device)

    def get_attribute(self, getter, tensor):
        name, device = getattr(getter.__self__, "__name__", ""), get_device_tag(tensor)
        if device and name in ("device", "is_cuda", "is_cpu", "is_mps"):
            return device if name == "device" else name == f"is_{device.type}"
        return tag_tensors(getter(tensor), device if name == "grad" else None)

    def emulate_tensor_to(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(args[0], Tensor):
            return self.move_tensor(tensor, get_device_tag(args[0]), args[0].dtype, copy)
        device, dtype, _, _ = torch._C._nn._parse_to(*args, **kwargs)
        device = get_device_tag(tensor) if device is None else parse_device_tag(device)
        return self.move_tensor(tensor, device, dtype, copy)

    def move_tensor(self, tensor, device, dtype=None, copy=False):
        is_transfer = get_device_tag(tensor) != device
        if is_transfer and self.is_capturing:
            raise RuntimeError("cannot copy between host and device during capture")
        return tag_tensors(tensor.to(dtype or tensor.dtype, copy=copy or is_transfer), device)

    def infer_result_device(self, name, args, kwargs):
        """Return the tag for the result of function `name`. Raise if the operands' tags differ."""
        operands = find_tensors((args, kwargs))
        devices = {get_device_tag(tensor) for tensor in operands} - {None}
        host_operands = [
            tensor for tensor in operands if not get_device_tag(tensor) and tensor.ndim
        ]
        if name in ("numpy", "__array__") and devices:
            raise TypeError("can't convert a device tensor to numpy")
        if name == "copy_":
            if self.is_capturing and get_device_tag(args[0]) != get_device_tag(args[1]):
                raise RuntimeError("cannot copy between host and device during capture")
            return None
        is_indexing = name in ("__getitem__", "__setitem__")
        if is_indexing and get_device_tag(args[0]) and not self.is_capturing:
            # A device tensor accepts indices that are on the host.
            index_ids = {id(index) for index in find_tensors(args[1])}
            host_operands = [tensor for tensor in host_operands if id(tensor) not in index_ids]
        in_place = name.startswith(("__i", "add_", "mul_", "sub_")) and name != "__int__"
        if len(devices) > 1 or (
            devices and (host_operands or (in_place and not get_device_tag(args[0])))
        ):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")
        return next(iter(devices), None)

    @contextmanager
    def select_device(self, device):
        """Emulate `torch.cuda.device`, for which -1 is a no-op."""
        previous_device = self.current_device
        self.current_device = previous_device if device == -1 else device
        try:
            yield
        finally:
            self.current_device = previous_device

    @contextmanager
    def capture_graph(self, graph, stream=None):
        """Emulate `torch.cuda.graph`."""
        assert stream is not None and stream.device == self.current_device, (
            "stream must be on the current device, or the capture records no operation"
        )
        self.is_capturing = True
        self.counts["captures"] += 1
        try:
            with graph:
                yield
        finally:
            self.is_capturing = False
        # A real capture executes nothing, so revert the in-place writes.
        with torch._C.DisableTorchFunction():
            for tensor, previous_value in reversed(graph.undo_log):
                tensor.data.copy_(previous_value)


class FakeGraph(TorchDispatchMode):
    """A `torch.cuda.CUDAGraph` that records operators and replays them on the same tensors."""

    def __init__(self, counts):
        super().__init__()
        self.operations, self.undo_log, self.counts = [], [], counts

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function._schema.name
        uses_boolean_mask = "aten::index" in name and any(
            index.dtype == torch.bool for index in find_tensors(args[1:2])
        )
        if uses_boolean_mask or any(operator in name for operator in UNCAPTURABLE_OPERATORS):
            raise RuntimeError(f"{function} is not permitted while capturing")
        with torch._C.DisableTorchFunction():
            for spec, value in zip(function._schema.arguments, args, strict=False):
                if spec.alias_info and spec.alias_info.is_write:
                    for tensor in find_tensors(value):
                        self.undo_log.append((tensor.detach(), tensor.detach().clone()))
            result = function(*args, **kwargs)
        self.operations.append((function, args, kwargs, result))
        return result

    def replay(self):
        self.counts["replays"] += 1
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for function, args, kwargs, result in self.operations:
                outputs = [] if function.is_view else find_tensors(function(*args, **kwargs))
                for static_output, output in zip(find_tensors(result), outputs, strict=False):
                    if static_output.data_ptr() != output.data_ptr():
                        static_output.data.copy_(output)

    def reset(self):
        self.counts["resets"] += 1


def emulate_search_kernel(x, centroids, k, labels, n_classes, keep_mask):
    """Run `launch_search` in torch, with the Triton kernels' float32 arithmetic."""
    assert all(tensor.is_cuda for tensor in find_tensors((x, centroids, labels, keep_mask)))
    centered_x, centered_centroids = x - centroids.mean(0), centroids - centroids.mean(0)
    scores = centered_centroids.square().sum(1) - 2 * centered_x @ centered_centroids.T
    if keep_mask is not None:
        scores = scores.masked_fill(~keep_mask, torch.inf)
    indices = scores.topk(k, largest=False).indices
    order = torch_search.compute_squared_distances(x, centroids, indices).argsort(stable=True)
    indices = indices.gather(1, order)
    if labels is not None:
        class_indices = torch_search._find_nearest_per_class(scores, labels, n_classes)
        indices = torch.cat([indices, class_indices], 1)
    return torch_search.compute_squared_distances(x, centroids, indices), indices


@contextmanager
def fake_device(device_type, kernel=emulate_search_kernel):
    """Emulate two "cuda" devices or one "mps" device. Yield `FakeDeviceMode.counts`."""
    mode = FakeDeviceMode()
    accelerator = {"cuda": CUDAAccelerator, "mps": MPSAccelerator}[device_type]
    group_tensors = Optimizer._group_tensors_by_device_and_dtype

    def create_stream(device=None):
        return mock.Mock(device=device or mode.current_device)

    def group_by_device_tag(tensor_lists, *options):
        """Torch groups an optimizer's tensors in C++, which cannot read the tags."""
        (device,) = {get_device_tag(tensor) for tensor in find_tensors(tensor_lists)}
        groups = group_tensors(tensor_lists, *options)
        return {(device, dtype): group for (_, dtype), group in groups.items()}

    def parse_devices(devices):
        return devices if isinstance(devices, list) else list(range(devices))

    def get_parallel_devices(indices):
        return [torch.device(device_type, index) for index in indices]

    patches = {
        "torch.optim.Optimizer._group_tensors_by_device_and_dtype": staticmethod(
            group_by_device_tag
        ),
        "torch.cuda.device_count": lambda: 2 * (device_type == "cuda"),
        "torch.backends.mps.is_available": lambda: device_type == "mps",
        "torch.cuda.get_device_capability": lambda *_: (9, 0),
        "torch.cuda.device": mode.select_device,
        "torch.cuda.Stream": create_stream,
        "torch.cuda.current_stream": create_stream,
        "torch.accelerator.current_stream": lambda *_: mock.Mock(
            is_capturing=lambda: mode.is_capturing
        ),
        "torch.cuda.stream": lambda _: nullcontext(),
        "torch.cuda.is_current_stream_capturing": lambda: mode.is_capturing,
        "torch.cuda.CUDAGraph": lambda: FakeGraph(mode.counts),
        "torch.cuda.graph": mode.capture_graph,
        "torch.autocast": lambda *_, **__: nullcontext(),
        "lvcnet.ops.triton.search_kernel.launch_search": kernel,
    }
    accelerator_methods = {
        **dict.fromkeys(("setup", "setup_device", "teardown"), lambda *_: None),
        "is_available": staticmethod(lambda: True),
        "parse_devices": staticmethod(parse_devices),
        "get_parallel_devices": staticmethod(get_parallel_devices),
    }
    with ExitStack() as stack:
        for target, value in patches.items():
            stack.enter_context(mock.patch(target, value))
        stack.enter_context(mock.patch.multiple(accelerator, **accelerator_methods))
        stack.enter_context(mock.patch.dict(triton_search._is_supported_by_device, clear=True))
        stack.enter_context(mode)
        yield mode.counts
