"""The model file: tensors and one JSON document, as safetensors. See docs/model-file.md."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch

from lvcnet.atomic import write_atomically
from lvcnet.errors import InputError
from lvcnet.model import Model
from lvcnet.ops.dispatch import use_cpu_default_device
from lvcnet.serialization.document import document_to_model, model_to_document
from lvcnet.serialization.keys import Tensors
from lvcnet.serialization.migrations import migrate_document

FORMAT_VERSION = 3
_CHECKSUM_PLACEHOLDER = "0" * 64
_METADATA_KEY = "lvcnet"
# A safetensors file starts with the size of its JSON header, as a little-endian integer.
_HEADER_SIZE_BYTES = 8


def write_model(model: Model, path: str | Path) -> None:
    """Write `model` to `path` atomically."""
    write_atomically(path, serialize_model(model))


def read_model(path: str | Path) -> Model:
    """Load the model file at `path` onto the CPU. Nothing in the file is executed or imported."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"no such model file: {path}")
    try:
        # Reads the header only, so a large file of another program is rejected without loading it.
        with safetensors.safe_open(path, "pt") as file:
            if _METADATA_KEY not in (file.metadata() or {}):
                raise InputError(f"{path} is a safetensors file, but not an lvcnet model")
        # Not memory-mapped: mapped tensors would change, or fault, if the file were overwritten.
        return deserialize_model(path.read_bytes(), str(path))
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is truncated, corrupt or not a model file ({error})") from error


def serialize_model(model: Model) -> bytes:
    """Return the content of the model file. Equal models give identical bytes."""
    document, tensors = model_to_document(model)
    document = {"format_version": FORMAT_VERSION, "checksum": _CHECKSUM_PLACEHOLDER} | document
    text = json.dumps(document, separators=(",", ":"), default=np.generic.item)
    if not _is_finite(text, tensors):
        raise InputError("the model has values that are not finite, so it was not saved")
    content = safetensors.torch.save(tensors, {_METADATA_KEY: text})
    checksum = hashlib.sha256(content).hexdigest()
    return content.replace(_CHECKSUM_PLACEHOLDER.encode(), checksum.encode(), 1)


def deserialize_model(content: bytes, source_name: str) -> Model:
    """Load a model file of any released format. Error messages refer to it as `source_name`."""
    with use_cpu_default_device():
        tensors = safetensors.torch.load(content)
        header_end = _HEADER_SIZE_BYTES + int.from_bytes(content[:_HEADER_SIZE_BYTES], "little")
        try:
            text = json.loads(content[_HEADER_SIZE_BYTES:header_end])["__metadata__"][_METADATA_KEY]
            document = json.loads(text)
            if (version := document["format_version"]) <= FORMAT_VERSION:
                if not _is_finite(text, tensors):
                    raise ValueError("it has values that are not finite")
                if version != 1 or "checksum" in document:  # format 1 has no checksum
                    _verify_checksum(content, document["checksum"])
                return document_to_model(*migrate_document(document, tensors))
        except (LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
            reason = f"{type(error).__name__}: {error}"
            raise InputError(f"{source_name} is corrupt ({reason})") from error
    raise InputError(
        f"{source_name} has format version {version}, from a newer lvcnet; this release reads "
        f"versions up to {FORMAT_VERSION}. Upgrade lvcnet"
    )


def _verify_checksum(content: bytes, checksum: str) -> None:
    hashed_content = content.replace(checksum.encode(), _CHECKSUM_PLACEHOLDER.encode(), 1)
    if hashlib.sha256(hashed_content).hexdigest() != checksum:
        raise ValueError("its checksum does not match")


def _is_finite(text: str, tensors: Tensors) -> bool:
    """Whether all numbers in the JSON `text` and in `tensors` are finite."""
    literals: list[str] = []
    json.loads(text, parse_float=literals.append, parse_constant=literals.append)
    return all(math.isfinite(float(literal)) for literal in literals) and all(
        tensor.isfinite().all() for tensor in tensors.values()
    )
