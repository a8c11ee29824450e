"""`sql` runs volume SQL, and SELECT over files and the target's tables."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypedDict, Unpack, cast

import pyarrow as pa

from ddbmigrate.commands.calling import command
from ddbmigrate.commands.opening import open_command
from ddbmigrate.connectors.access import check_options
from ddbmigrate.jobs.sql.advice import in_sql_terms
from ddbmigrate.jobs.sql.parser import Statement, parse
from ddbmigrate.jobs.sql.tokens import MAX_SCRIPT_CHARACTERS
from ddbmigrate.jobs.sql.workspace import Workspace
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.errors import MigrateError, UsageError
from ddbmigrate.options import Location, Names, Options
from ddbmigrate.pipeline.executor import Progress

DEFAULT_MAX_ROWS = 10_000
Value = bool | int | float | str | None


class SqlOptions(TypedDict, total=False):
    """These are the options of `load` that a statement cannot express."""

    accept: Names
    reject: Names
    max_rejects: int
    jobs: int
    retries: int
    state: Location
    progress: Progress
    ask_password: Callable[[str], str]


@dataclass(frozen=True)
class StatementResult:
    """This is one statement's result. It never holds the statement's text, which may hold secrets."""

    verb: str
    line: int
    message: str
    columns: list[str]
    rows: list[list[Value]]  # times, decimals and arrays as exact text
    is_cut_off: bool  # the query has more than `max_rows` rows
    notes: list[str]
    exit_code: int
    _table: pa.Table = field(repr=False, compare=False)

    def to_arrow(self) -> pa.Table:
        """Return the rows as an Arrow table, in their own types."""
        return self._table


@dataclass(frozen=True)
class SqlResult:
    statements: list[StatementResult]

    @property
    def exit_code(self) -> int:
        return max((statement.exit_code for statement in self.statements), default=0)

    @property
    def rows(self) -> list[list[Value]]:
        """Return the rows of the last statement."""
        return self.statements[-1].rows if self.statements else []


@command
def sql(
    statements: str = "",
    *,
    file: Location | None = None,
    yes: bool = False,
    target: Location | None = None,
    max_rows: int = DEFAULT_MAX_ROWS,
    confirm: Callable[[str], bool] | None = None,
    on_result: Callable[[StatementResult], None] | None = None,
    **options: Unpack[SqlOptions],
) -> SqlResult:
    """Run statements in order, up to the first that fails. A syntax error outside a SELECT runs none.

    A statement that removes rows or files is its own consent, unless `confirm` is given: that is told what
    would go, unless `yes`. `file` names a script to run. `on_result` gets each result as its statement ends.
    """
    check_options(options, list(SqlOptions.__annotations__), "sql()")
    if max_rows < 1:
        raise UsageError("the most rows to return must be at least 1")
    shared = cast(Options, dict(options))
    if ask_password := options.get("ask_password"):
        shared["ask_password"] = functools.cache(ask_password)  # each load opens the target again
    if statements and file:
        raise UsageError("statements and a file are both given", remedy="Give one of the two.")
    confirm = None if yes else confirm
    parsed, results = parse(_read(file) if file else statements), []
    for statement in parsed:
        try:
            with open_command((), target, shared) as session:
                results.append(_run(Workspace(session, max_rows, confirm), statement))
        except MigrateError as error:
            _restate(error, statement if len(parsed) > 1 else None)
            raise
        if on_result:
            on_result(results[-1])
    return SqlResult(results)


def _read(path: Location) -> str:
    try:
        with open(0 if path == "-" else path, encoding="utf-8", closefd=path != "-") as file:
            return file.read(MAX_SCRIPT_CHARACTERS + 1)
    except OSError as error:
        raise UsageError(f"the script cannot be read: {error.strerror}", remedy="Check --file.") from None
    except UnicodeError:
        raise UsageError("the script is not UTF-8 text", str(path), "Save it as UTF-8.") from None


def _run(space: Workspace, statement: Statement) -> StatementResult:
    outcome = statement.run(space)
    columns = [_plain(column.combine_chunks()) for column in outcome.rows.columns]
    return StatementResult(
        statement.verb,
        statement.line,
        outcome.message,
        outcome.rows.column_names,
        [list(row) for row in zip(*columns, strict=True)],
        outcome.is_cut_off,
        [in_sql_terms(note) for note in outcome.notes],
        outcome.exit_code,
        outcome.rows,
    )


def _plain(values: pa.Array) -> list[Value]:
    if pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        return values.to_pylist()
    texts = render(values).to_pylist()
    if pa.types.is_floating(values.type):
        return [float(text) if text and math.isfinite(float(text)) else text for text in texts]
    return texts


def _restate(error: MigrateError, statement: Statement | None) -> None:
    """Name the statement among several, and keep to advice that a statement can follow."""
    error.problem = in_sql_terms(error.problem)
    error.remedy = error.remedy and in_sql_terms(error.remedy)
    if statement and not (error.where or "").startswith("line "):
        error.where = ": ".join(filter(None, [f"line {statement.line}, {statement.verb}", error.where]))
