"""This calls a command's function, and prints its result or its error."""

import gc
import logging
import sys
from contextlib import ExitStack
from typing import Any

import ddbmigrate
from ddbmigrate.cli.failures import print_error, print_log, reporting_faults
from ddbmigrate.cli.json_output import print_json
from ddbmigrate.cli.screen import Screen
from ddbmigrate.mappings.errors import MigrateError


def invoke(name: str, arguments: dict[str, Any], *, watched: bool, asks: bool) -> int:
    """Run a command, print its result or error, and return its exit code.

    A `watched` command reports progress; one that `asks` may want a confirmation.
    """
    as_json, shows_script = arguments.pop("as_json"), arguments.pop("shows_script", False)
    is_verbose = arguments.pop("verbose", False) or _names_tables(arguments)
    given = {key: value for key, value in arguments.items() if value not in (None, ())}
    spare_arrow_from_importing_pandas()
    printed: list[object] = []
    seen: set[tuple[str, str]] = set()

    def print_result(result: Any) -> None:
        """Print a result. With `--follow`, JSON takes one line for each pass."""
        printed[:] = [result]
        if bar := given.get("progress"):
            bar.hide_bar()
        if as_json:
            print_json(result, as_one_line=bool(given.get("follow")))
        else:
            from ddbmigrate.cli.display import show

            screen = Screen.measure(is_verbose=is_verbose)
            text = show(screen, result, shows_script=shows_script, saved_to=given.get("output"), seen=seen)
            screen.echo(text, repeats_first_line=name != "types")

    if given.get("follow"):
        given["on_pass"] = lambda result: print_result(result) if result.has_news or not printed else None
    command = getattr(ddbmigrate, name)
    gc.freeze()  # What the imports made lasts, so no collection need look at it.
    try:
        with ExitStack() as stack:
            stack.enter_context(reporting_faults())
            # While it follows, an outage would otherwise pass in silence.
            print_log(logging.WARNING if given.get("follow") else logging.CRITICAL)
            if sys.stderr.isatty():
                from ddbmigrate.cli.terminal import Terminal

                terminal = stack.enter_context(Terminal(is_verbose=is_verbose))
                seen = terminal.seen
                if watched:
                    given["progress"] = terminal
                if sys.stdin.isatty() and (watched or name == "doctor"):
                    given["ask_password"] = terminal.ask_password
                if sys.stdin.isatty() and asks:
                    given["confirm"] = terminal.confirm
            result = command(**given)
    except MigrateError as error:
        return print_error(error, as_json, is_verbose=is_verbose)
    if not (printed and printed[-1] is result):
        print_result(result)
    return result.exit_code


def _names_tables(arguments: dict[str, Any]) -> bool:
    """Tell whether --table names its tables one by one, which asks for their detail."""
    tables = arguments.get("table")
    return bool(tables) and not any(wildcard in "".join(tables or ()) for wildcard in "*?[")


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def spare_arrow_from_importing_pandas() -> None:
    """Keep Arrow from importing pandas at its first conversion, which takes longer than a small load."""
    import pyarrow

    sys.meta_path.insert(0, _NoPandas)
    pyarrow.array([])
    sys.meta_path.remove(_NoPandas)
