"""Keeps the registries of the named parts that a model is put together from: inputs, streams and text decoders.

A part is a class that is registered under a name. The fields of a Flax module are its options. A part can come
from this package, from a user's own file, or from an installed package that has an entry point in `ENTRY_POINTS`.
A model folder holds only names and options, and so it never decides what is imported.
"""

import dataclasses
import functools
import importlib
import importlib.metadata
import re
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from pydantic import TypeAdapter, ValidationError

from consign_jax.errors import UserError

ENTRY_POINTS = "consign_jax.parts"
# Stages, heads and decoding rules already have these names.
_RESERVED = re.compile(
    "pretrain|joint|fusion|translation|distil|stream|frames|decoder|encoded|mean|rescore|.*_(apn|front)"
)
# These fields are set by the code that builds a module, so they are not options.
_GIVEN_FIELDS = ("parent", "name", "dtype", "classes", "config")

Part = TypeVar("Part", bound=type)


class Registry:
    """Maps names to the parts of one kind.

    Each built-in part is in a file of the same name in `folder`, and is imported when it is first needed.
    """

    def __init__(self, kind: str, folder: str) -> None:
        self._kind, self._folder = kind, folder
        self._parts: dict[str, type] = {}
        self._types: dict[type, dict[str, Any]] = {}

    @functools.cached_property
    def built_in(self) -> list[str]:
        return sorted(file.stem for file in Path(__file__).with_name(self._folder).glob("[!_]*.py"))

    def register(self, name: str) -> Callable[[Part], Part]:
        """Returns a class decorator. A name may be registered again, as a notebook does when a cell is run twice."""

        def add(part: Part) -> Part:
            is_taken = name in self.built_in and part.__module__ != f"consign_jax.{self._folder}.{name}"
            if is_taken or _RESERVED.fullmatch(name) or not re.fullmatch("[a-z][a-z0-9_]*", name):
                raise UserError(f"A {self._kind} cannot be named {name!r}. Choose another name in lower case.")
            if name in self._parts:
                # Compiled functions know a model only by the names of its parts, so they would keep the old code.
                sys.modules["jax"].clear_caches()
            self._parts[name], self._types[part] = part, get_type_hints(part) if name not in self.built_in else {}
            return part

        return add

    def __getitem__(self, name: str) -> Any:
        if name in self.built_in:
            importlib.import_module(f"consign_jax.{self._folder}.{name}")
        elif name not in self._parts:
            _load_installed_parts()
        if name not in self._parts:
            raise UserError(
                f"There is no {self._kind} {name!r}, only {', '.join(sorted({*self.built_in, *self._parts}))}. "
                "If it is someone's own, give the Python file that defines it as --parts FILE (in Python: parts=), "
                "or install its package."
            )
        return self._parts[name]

    def checked_options(self, name: str, given: Mapping[str, Any], settings: Collection[str]) -> dict[str, Any]:
        """Checks the `given` options, and returns them with the defaults of all the part's other options.

        A stored model thus keeps its values if a default changes. A field that is named like one of the model's
        `settings` takes that setting, and is not an option.
        """
        part = self[name]
        fields = {x.name: x for x in dataclasses.fields(part) if x.name not in (*_GIVEN_FIELDS, *settings)}
        if unknown := [option for option in given if option not in fields]:
            raise UserError(
                f"The {self._kind} {name} has no option {unknown[0]}. It has: {', '.join(fields) or 'none'}."
            )
        options = {}
        for option, field in fields.items():
            value = given.get(option, field.default)
            try:
                options[option] = TypeAdapter(self._types[part].get(option, field.type)).validate_python(value)
            except ValidationError as error:
                raise UserError(f"model.options.{name}.{option}: {error.errors()[0]['msg']}.") from error
        return options

    def build(self, part_name: str, settings: Mapping[str, Any], options: Mapping[str, Any], **given: Any) -> Any:
        part = self[part_name]
        taken = {field.name: settings[field.name] for field in dataclasses.fields(part) if field.name in settings}
        return part(**taken | self.checked_options(part_name, options, settings) | given)


STREAMS, DECODERS = Registry("stream", "streams"), Registry("text decoder", "decoders")
INPUTS = Registry("input", "inputs")


def register_input(name: str) -> Callable[[Part], Part]:
    """Returns a decorator for a subclass of `InputKind`. Afterwards a stream's `reads` can be `name`."""
    return INPUTS.register(name)


def register_stream(name: str) -> Callable[[Part], Part]:
    """Returns a decorator for a subclass of `FrontEnd`. Afterwards `name` can be used in `model.streams`."""
    return STREAMS.register(name)


def register_decoder(name: str) -> Callable[[Part], Part]:
    """Returns a decorator for a subclass of `TextDecoder`. Afterwards `name` can be used as `model.decoder.kind`."""
    return DECODERS.register(name)


@functools.cache
def _load_installed_parts() -> None:
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINTS):
        entry_point.load()
