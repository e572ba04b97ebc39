"""Numba `njit` decorators, with an on-disk cache that is keyed by all kernel sources."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

import numba
from llvmlite import binding
from numba import njit
from numba.core.caching import CompileResultCacheImpl

# The SIMD width in rows. Four accumulators of this width occupy half of the register file.
LANES = 64 if binding.get_host_cpu_features().get("avx512f") else 16
# A kernel may use code and constants from its own file, and from the files in this directory tree.
SHARED_SOURCE_DIRECTORY = Path(__file__).parents[1]

config: Any = numba.config  # its attributes are created at run time
_CONFIGURED_LOCATORS = config.CACHE_LOCATOR_CLASSES
_config_lock = threading.RLock()


class KernelCacheLocator:
    """Wraps the locator that Numba selects, and names the cache files by their sources and `LANES`.

    Numba checks only a kernel's own file, although it compiles imported code into the kernel.
    """

    def __init__(self, locator: Any) -> None:
        self.locator = locator
        sources = repr((locator.get_source_stamp(), _hash_sources(SHARED_SOURCE_DIRECTORY)))
        self.digest = hashlib.sha256(sources.encode()).hexdigest()[:16]

    def __getattr__(self, name: str) -> Any:
        return getattr(self.locator, name)

    @classmethod
    def from_function(cls, function: Callable[..., Any], source_path: str) -> Self:
        """Return the locator of `function`, and delete its module's stale cache files."""
        with _use_cache_locators(_CONFIGURED_LOCATORS):
            self = cls(CompileResultCacheImpl(function).locator)
        for path in Path(self.get_cache_path()).glob(f"{Path(source_path).stem}.*.nb[ic]"):
            if self.digest not in path.name:
                with suppress(OSError):  # another process deleted it, or another user owns it
                    path.unlink()
        return self

    def get_disambiguator(self) -> str:
        return f"{self.digest}-{LANES}"


@cache
def _hash_sources(directory: Path) -> list[bytes]:
    return [hashlib.sha256(path.read_bytes()).digest() for path in sorted(directory.rglob("*.py"))]


@contextmanager
def _use_cache_locators(class_names: str) -> Iterator[None]:
    """Override Numba's `NUMBA_CACHE_LOCATOR_CLASSES` setting, which is process-wide."""
    with _config_lock:
        previous, config.CACHE_LOCATOR_CLASSES = config.CACHE_LOCATOR_CLASSES, class_names
        try:
            yield
        finally:
            config.CACHE_LOCATOR_CLASSES = previous


def cached_njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `njit(cache=True, **options)`, falling back to no cache if none can be written."""

    def decorator(function: Callable[..., Any]) -> Any:
        try:
            with _use_cache_locators(f"{__name__}.{KernelCacheLocator.__name__}"):
                return njit(cache=True, **options)(function)
        except RuntimeError:
            # A read-only installation with no home directory compiles in every process.
            return njit(**options)(function)

    return decorator


jit_kernel = cached_njit(nogil=True, error_model="numpy")
jit_inline = njit(forceinline=True, error_model="numpy")
