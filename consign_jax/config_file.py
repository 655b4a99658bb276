"""Loads config files, which are Python modules whose `get_config()` returns a locked ConfigDict."""

import difflib
import runpy
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, TypeAlias, get_args, get_origin

from ml_collections import ConfigDict
from pydantic import ValidationError

from consign_jax.config import Config
from consign_jax.errors import UserError, listing

ConfigSource: TypeAlias = Config | ConfigDict | Mapping[str, Any] | str | Path


def default_config() -> ConfigDict:
    """Returns the paper's settings, to be edited. Setting a key that does not exist is an error."""
    return ConfigDict(Config().model_dump(), type_safe=False).lock()


def load_config(source: str | Path) -> ConfigDict:
    """Runs a config file, and returns its settings to be edited.

    `source` is the path of the file, or the name of a bundled config.
    """
    path = Path(source) if Path(source).is_file() else _bundled(str(source))
    try:
        config = runpy.run_path(str(path))["get_config"]()
        if config.name == Config().name:
            config.name = path.stem
    except Exception as error:
        raise UserError(
            f"{path}: {type(error).__name__}: {error}\n"
            "A config is a Python file whose get_config() edits and returns consign_jax.default_config()."
        ) from error
    return config


def load_parts(files: Iterable[str | Path]) -> None:
    """Runs Python files that register streams or text decoders."""
    for file in files:
        if not Path(file).is_file():
            raise UserError(f"There is no file {file} to take parts from.")
        try:
            runpy.run_path(str(file))
        except Exception as error:
            raise UserError(f"{file}: {type(error).__name__}: {error}") from error


def resolve_config(source: ConfigSource, overrides: Mapping[str, str] | None = None) -> Config:
    """Returns checked settings. `overrides` maps dotted keys to values as they are typed on a command line."""
    config = parse_config(source, overrides)
    return config.model_copy(update={"model": config.model.with_checked_parts()})


def parse_config(source: ConfigSource, overrides: Mapping[str, str] | None = None) -> Config:
    """Works like `resolve_config`, but does not check the model's parts, so they need not be registered."""
    if isinstance(source, str | Path):
        source = load_config(source)
    values = source.model_dump() if isinstance(source, Config) else ConfigDict(source).to_dict()
    for key, text in (overrides or {}).items():
        value = _parse(key, text)
        *groups, name = key.split(".")
        parent = values
        for group in groups:
            parent = parent.setdefault(group, {})
        parent[name] = value
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        lines = [f"{'.'.join(['config', *map(str, e['loc'])])}: {e['msg']}" for e in error.errors()]
        raise UserError(f"Some settings are not valid:\n{listing(lines)}") from error


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _bundled(name: str) -> Path:
    folder = Path(str(resources.files("consign_jax.configs")))
    bundled = {path.stem: path for path in sorted(folder.glob("[!_]*.py"))}
    if name not in bundled:
        raise UserError(f"There is no config file {name}. The bundled configs are: {', '.join(bundled)}.")
    return bundled[name]


def _parse(key: str, text: str) -> Any:
    """Parses the text of one override: it splits a list into its items, and turns "none" into None.

    Pydantic later turns the remaining strings into numbers and booleans.
    """
    if key.startswith("model.options.") and key.count(".") == 3:
        return None if text.lower() == "none" else _items(text) if "," in text else text
    known = dict(flatten(Config().model_dump()))
    if key not in known:
        by_last_part = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
        close = by_last_part or difflib.get_close_matches(key, known, n=1)
        hint = f"Did you mean --config.{close[0]}?" if close else "docs/configuration.md lists them."
        raise UserError(f"There is no setting config.{key}. {hint}")
    if text.lower() == "none":
        return None
    annotation: Any = Config
    for part in key.split("."):
        annotation = annotation.model_fields[part].annotation
    if any(get_origin(option) is tuple for option in (annotation, *get_args(annotation))):
        return _items(text)
    return text


def _items(text: str) -> list[str]:
    return [item.strip(" '\"") for item in text.strip("()[] ").split(",") if item.strip()]
