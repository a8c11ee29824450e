"""`--json` prints a result, or an error, with all its fields."""

import dataclasses
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import click
import msgspec


def print_json(value: Any, *, as_one_line: bool = False) -> None:
    text = json.dumps(to_plain(value))  # which is many times slower if it has to indent
    with suppress(msgspec.DecodeError):  # it refuses the escapes of a file name that is not UTF-8
        text = text if as_one_line else msgspec.json.format(text)
    click.echo(text)


def to_plain(value: Any) -> Any:
    """Convert a result to JSON's types, with its `exit_code` and without the fields that start with `_`."""
    if value is None or isinstance(value, str | int):  # most values, and the tests below are slow
        return value
    kind: type = type(value)
    if names := _field_names(kind):
        return {name: to_plain(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    return [to_plain(item) for item in value] if isinstance(value, list | tuple) else value


@cache
def _field_names(kind: type) -> list[str]:
    names = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    has_code = bool(names) and hasattr(kind, "exit_code")
    return [name for name in names if not name.startswith("_")] + ["exit_code"] * has_code
