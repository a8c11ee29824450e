"""`sql` runs a script, or reads statements at a prompt."""

import importlib
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any

import click

from ddbmigrate.cli.display_sql import show_statement
from ddbmigrate.cli.failures import print_error, reporting_faults
from ddbmigrate.cli.invocation import spare_arrow_from_importing_pandas
from ddbmigrate.cli.json_output import print_json
from ddbmigrate.cli.screen import Screen
from ddbmigrate.cli.text import when
from ddbmigrate.commands.sql import StatementResult, sql
from ddbmigrate.connectors.access import without_secrets
from ddbmigrate.jobs.sql.tokens import Unfinished, may_hold_keys, tokens_of
from ddbmigrate.mappings.errors import MigrateError, UsageError


def run(statements: Sequence[str], script: str | None, as_json: bool, yes: bool, **options: Any) -> int:
    if statements and script:
        raise click.UsageError("Give statements or --file, not both.")
    given = {key: value for key, value in options.items() if value not in (None, "")}
    spare_arrow_from_importing_pandas()
    if sys.stderr.isatty():
        from ddbmigrate.cli.terminal import Terminal

        given["progress"] = terminal = Terminal()
        if sys.stdin.isatty():
            given["ask_password"] = cache(terminal.ask_password)
            given["confirm"] = None if yes else terminal.confirm_removal
    if statements and list(statements) != ["-"]:
        return _run_script("\n;".join(statements), None, as_json, given)
    if script or statements or not sys.stdin.isatty():
        return _run_script("", script or "-", as_json, given)
    _prompt(as_json, given)
    return 0


def _run_script(text: str, path: str | None, as_json: bool, options: dict[str, Any]) -> int:
    done: list[StatementResult] = []
    terminal = options.get("progress")

    def on_result(result: StatementResult) -> None:
        if terminal:
            terminal.hide_bar()
        if not as_json:
            screen = Screen.measure()
            screen.echo(when(done, "\n") + show_statement(screen, result))
        done.append(result)

    try:
        with reporting_faults(), terminal or nullcontext():
            result = sql(text, file=path, on_result=on_result, **options)
    except MigrateError as error:
        return print_error(error, as_json, statements=done)
    if as_json:
        print_json(result)
    return result.exit_code


def _is_complete(text: str) -> bool:
    try:
        *tokens, _ = tokens_of(text)
    except Unfinished:
        return False
    except UsageError:
        return True  # running it tells what is wrong
    return not tokens or tokens[-1].key == ";"


def _prompt(as_json: bool, options: dict[str, Any]) -> None:
    """Run statements as they are typed.

    History lasts as long as the prompt, and leaves out whatever may hold a secret.
    """
    readline = None
    with suppress(ImportError):
        readline = importlib.import_module("readline")
        readline.set_auto_history(False)
    Screen.measure(is_stderr=True).echo("End a statement with ; and leave with exit or Ctrl-D.")
    text = ""
    while True:
        try:
            text += input("  -> " if text else "sql> ") + "\n"
        except KeyboardInterrupt:
            text = ""
            click.echo(err=True)
        except EOFError:
            return
        if text.strip().rstrip(";").lower() in ("exit", "quit"):
            return
        if text and _is_complete(text):
            if readline and text.strip() and not may_hold_keys(text) and without_secrets(text) == text:
                readline.add_history(text.strip())
            _run_script(text, None, as_json, options)
            text = ""
