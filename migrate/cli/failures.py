"""These functions report a command that fails, and print its warnings."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from ddbmigrate.cli.json_output import print_json
from ddbmigrate.cli.screen import Screen
from ddbmigrate.cli.shortening import findings, removals
from ddbmigrate.cli.text import indented, lines
from ddbmigrate.mappings.errors import MigrateError


def print_error(error: MigrateError, as_json: bool, *, is_verbose: bool = False, **results: Any) -> int:
    """Print an error and return its exit code. JSON also has the `results` from before the failure."""
    found = getattr(error, "findings", ())
    if as_json:
        fields = {name: getattr(error, name) for name in ("code", "problem", "where", "remedy")}
        print_json({**results, "error": {**fields, "findings": found}, "exit_code": error.exit_code})
    screen, text = Screen.measure(is_stderr=True, is_verbose=is_verbose), f"Error: {error}"
    if found:
        text = text.replace("\n\n".join(finding.describe() for finding in found), findings(screen, found))
    if going := getattr(error, "removals", ()):
        text = text.replace(indented(lines(*going)), indented(removals(screen, "-", going)))
    screen.echo(text)
    return error.exit_code


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):
            Screen.measure(is_stderr=True).echo(record.getMessage())


def print_log(level: int) -> None:
    logging.getLogger("ddbmigrate").addHandler(_Printer(level))


@contextmanager
def reporting_faults() -> Iterator[None]:
    """Turn a fault of our own into a message."""
    try:
        yield
    except (MigrateError, click.Abort):
        raise
    except Exception as error:
        raise MigrateError(
            f"unexpected {type(error).__name__}: {error}",
            remedy="This is a fault in ddbmigrate. Run it again with --log FILE, and send us that file.",
        ) from error
