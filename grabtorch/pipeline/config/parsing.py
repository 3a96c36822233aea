"""Converts plain values to typed settings. It imports and opens nothing that the values name."""

import contextlib
import dataclasses
import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import pydantic

Settings = TypeVar("Settings")

_UNKNOWN_KEY = "unexpected_keyword_argument"
_get_cached_adapter: Callable[[Any], Any] = functools.cache(pydantic.TypeAdapter)


def parse_settings(settings_type: type[Settings], values: Any, key: str = "") -> Settings:
    """Returns `values` as `settings_type`. Raises `ValueError` that names the invalid key."""
    try:
        return _get_cached_adapter(settings_type).validate_python(values)
    except pydantic.ValidationError as error:
        # A misspelt key also causes a missing one, and explains it.
        first = max(error.errors(), key=lambda x: x["type"] == _UNKNOWN_KEY)
        for part in first["loc"]:
            if isinstance(part, int) or isinstance(values, dict):  # others name a union's branch
                key += f"[{part}]" if isinstance(part, int) else f".{part}"
                with contextlib.suppress(LookupError, TypeError):
                    values = values[part]
        message = "must have keys" if first["type"] == "dataclass_type" else first["msg"]
        if key.endswith(".alignment") and first["input"] is None:
            message = "must have keys, such as {by: none} for no alignment"
        is_unknown = first["type"] == _UNKNOWN_KEY
        cause = "unknown key" if is_unknown else f"{message}, got {first['input']!r:.60}"
        raise ValueError(f"{key.lstrip('.') or 'config'}: {cause}") from error


def find_section_keys(annotation: Any) -> Iterator[str]:
    """Yields the name of each field, at any depth below a type, that holds keys of its own."""
    for argument in typing.get_args(annotation):
        yield from find_section_keys(argument)
    for field in dataclasses.fields(annotation) if dataclasses.is_dataclass(annotation) else ():
        is_union = isinstance(field.type, types.UnionType)
        first_type = typing.get_args(field.type)[0] if is_union else field.type
        if dataclasses.is_dataclass(first_type) or typing.get_origin(first_type) is dict:
            yield field.name
        yield from find_section_keys(field.type)


def parse_options(
    function: Callable[..., Any], options: Mapping[str, Any], key: str, positional_count: int = 0
) -> dict[str, Any]:
    """Validates `options` against the parameters of `function`, less `positional_count`."""
    parameters = list(inspect.signature(function).parameters.values())[positional_count:]
    fields: Any = {
        x.name: (x.annotation, ... if x.default is x.empty else x.default) for x in parameters
    }
    for name in options.keys() - fields.keys():
        raise ValueError(f"{key}.{name}: unknown key; the keys are: {', '.join(fields) or 'none'}")
    return dict(parse_settings(pydantic.create_model(key, **fields), options, key))
