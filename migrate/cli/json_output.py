"""`--json` prints a result, or an error, with all its fields."""

import dataclasses
import json
from collections.abc import Mapping
from contextlib import suppress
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
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if not field.name.startswith("_")]
        if hasattr(value, "exit_code"):
            names.append("exit_code")
        return {name: to_plain(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    return [to_plain(item) for item in value] if isinstance(value, list | tuple) else value
