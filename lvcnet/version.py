"""The version of the installed package."""

from importlib import metadata


def get_version() -> str:
    """Return the version, or "unknown" in a source checkout that is not installed."""
    try:
        return metadata.version("lvcnet")
    except metadata.PackageNotFoundError:
        return "unknown"
