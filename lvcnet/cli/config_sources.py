"""Hydra config sources that read the text options of a YAML file as they are written."""

from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

import yaml
from hydra._internal.core_plugins import file_config_source, importlib_resources_config_source
from hydra._internal.sources_registry import SourcesRegistry
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from lvcnet.cli import text_options


class _TextPreservingSource(ConfigSource):
    def load_config(self, config_path: str) -> ConfigResult:
        root: Traversable = files(self.path) if self.scheme() == "pkg" else Path(self.path)
        file = root.joinpath(self._normalize_file_name(config_path))
        text = file.read_text(encoding="utf-8") if file.is_file() else ""
        header = self._get_header_dict(text)
        package = header["package"] or config_path.rpartition("/")[0].replace("/", ".")
        document = yaml.compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        scalars = list(_find_text_scalars(document, package.removeprefix("_global_").lstrip(".")))
        if not scalars:
            return super().load_config(config_path)  # type: ignore[safe-super]
        for key, node in scalars:
            node.value = text_options.expand_home_directory(key, node.value)
            node.tag, node.style = yaml.SafeLoader.DEFAULT_SCALAR_TAG, '"'
        config = OmegaConf.create(yaml.serialize(document))
        return ConfigResult(self.provider, self.full_path(), config, header)


# Hydra keeps a registered source only if it has the class name of the built-in one.
class FileConfigSource(_TextPreservingSource, file_config_source.FileConfigSource):
    pass


class ImportlibResourcesConfigSource(
    _TextPreservingSource, importlib_resources_config_source.ImportlibResourcesConfigSource
):
    pass


def register_config_sources() -> None:
    """Replace Hydra's sources. Launchers copy the registry to their worker processes."""
    for source in FileConfigSource, ImportlibResourcesConfigSource:
        SourcesRegistry.instance().types[source.scheme()] = source


def _find_text_scalars(node: yaml.Node | None, key: str) -> Iterator[tuple[str, yaml.ScalarNode]]:
    """Yield the scalars that must be strings, with their keys, in `node`, the value of `key`."""
    if isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            is_label = text_options.is_label_mapping_key(key) and name.value != "<<"
            if is_label and not text_options.is_canonical_integer(name.value):
                yield key, name
            yield from _find_text_scalars(value, f"{key}.{name.value}".lstrip("."))
    elif isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield from _find_text_scalars(item, f"{key}.{index}")
    elif isinstance(node, yaml.ScalarNode):
        is_null = not node.style and node.value in ("", "~")
        if text_options.is_literal_text(key, "null" if is_null else node.value):
            yield key, node
