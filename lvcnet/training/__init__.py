"""The fit pipeline, its recipes, and Lightning components for custom training loops."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lvcnet.datasets.data_module import TableDataModule
    from lvcnet.training.lightning.lit_lvc import LitLVC
    from lvcnet.training.lightning.reposition import Reposition

__all__ = ["LitLVC", "Reposition", "TableDataModule"]
_MODULES = {
    "LitLVC": "training.lightning.lit_lvc",
    "Reposition": "training.lightning.reposition",
    "TableDataModule": "datasets.data_module",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that reading a recipe's settings does not import Lightning."""
    if name in _MODULES:
        return resolve_name(f"lvcnet.{_MODULES[name]}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
