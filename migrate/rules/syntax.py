"""DuckDB's own parser reads an expression here, which must be row-wise and deterministic."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.embedded_sql import connect
from ddbmigrate.mappings.errors import UsageError

if TYPE_CHECKING:
    import duckdb

Node = dict[str, Any]

MAX_DEPTH = 100
_REFUSED = {
    "WINDOW": "a window function looks at other rows",
    "SUBQUERY": "a subquery looks at other rows",
    "STAR": "* and COLUMNS() stand for several columns",
    "PARAMETER": "a parameter has no value here",
    "POSITIONAL_REFERENCE": "columns are chosen by name, not by position",
}
_ROW_WISE = "Use only the values of one row, so that every run gives the same result."
# DuckDB calls only random functions volatile. These depend on the clock or the session instead.
_CHANGING = frozenset(
    {"now", "today", "ago", "transaction_timestamp", "localtime", "localtimestamp", "version", "getvariable"}
)
_CHANGING_PREFIXES = ("current_", "get_current_", "pg_", "txid_")


class Function(NamedTuple):
    is_scalar: bool
    is_volatile: bool
    takes_timestamp: bool


@cache
def _database() -> "duckdb.DuckDBPyConnection":
    return connect()


@contextmanager
def cursor() -> Iterator["duckdb.DuckDBPyConnection"]:
    """Lend a connection for this thread alone, and turn DuckDB's errors into `UsageError`."""
    import duckdb

    with _database().cursor() as connection:
        try:
            yield connection
        except duckdb.Error as error:
            raise UsageError(str(error).split("\n")[0].split(" Error: ", 1)[-1]) from None


@cache
def functions() -> dict[str, Function]:
    with cursor() as connection:
        rows = connection.execute(
            """SELECT lower(function_name), bool_or(function_type IN ('scalar', 'macro')),
                bool_or(stability = 'VOLATILE'), bool_or(list_contains(parameter_types, 'TIMESTAMP'))
            FROM duckdb_functions() GROUP BY ALL"""
        ).fetchall()
    return {name: Function(*map(bool, traits)) for name, *traits in rows}


def _call(function: str, argument: str, options: str = "") -> str:
    with cursor() as connection:
        return connection.execute(f"SELECT {function}(?{options})", [argument]).fetchall()[0][0]


def _statement(sql: str) -> Node:
    options = ", skip_default := true, skip_null := true"
    return json.loads(_call("json_serialize_sql", f"SELECT {sql}", options))


def parse(sql: str) -> Node:
    """Return the tree of one expression, from text that `dialect` has checked for balanced brackets."""
    try:
        parsed = _statement(f"[({sql})]")  # in a list, where no clause or alias can follow
    except RecursionError:
        raise _too_deep() from None
    if parsed["error"]:
        raise UsageError(
            f"this is not valid SQL: {parsed['error_message'].splitlines()[0]}",
            remedy="Put text in 'single quotes', and a column name that is a keyword in \"double quotes\".",
        )
    tree = operands(parsed["statements"][0]["node"]["select_list"][0])[0]
    if tree.get("function_name") == "row":
        raise UsageError("exactly one expression is needed", remedy="Write one such as price * size.")
    return tree


@cache
def _template(sql: str) -> Node:
    return _statement(sql)


def fill_in(template: str, *arguments: Node) -> Node:
    """Return the tree of our own SQL template, with these trees in place of $1, $2 and so on."""

    def filled(node: Node) -> Node:
        if node["class"] == "PARAMETER":
            return arguments[int(node["identifier"]) - 1]
        return map_operands(node, filled)

    return filled(_template(template)["statements"][0]["node"]["select_list"][0])


def to_sql(node: Node) -> str:
    select = {**_template("1")["statements"][0]["node"], "select_list": [node]}
    statements = json.dumps({"error": False, "statements": [{"node": select}]})
    return _call("json_deserialize_sql", statements).removeprefix("SELECT ")


def constant(value: str | int) -> Node:
    literal = {"kind": "STRING" if isinstance(value, str) else "INTEGER", "text": str(value)}
    return {"class": "CONSTANT", "type": "VALUE_CONSTANT", "literal": literal}


def map_operands(node: Node, change: Callable[[Node], Node]) -> Node:
    """Return a copy of the node, with each expression directly under it changed, in written order."""

    def visit(part: Any) -> Any:
        if isinstance(part, list):
            return [visit(item) for item in part]
        if not isinstance(part, dict) or part.get("class") == "TYPE":
            return part
        return change(part) if "class" in part else {key: visit(item) for key, item in part.items()}

    return {key: visit(part) for key, part in node.items()}


def operands(node: Node) -> list[Node]:
    found: list[Node] = []

    def keep(operand: Node) -> Node:
        found.append(operand)
        return operand

    map_operands(node, keep)
    return found


def rename_columns(node: Node, rename: Callable[[str], str], bound: tuple[str, ...] = ()) -> Node:
    """Return the tree with each column renamed. A lambda's own parameters are not columns."""
    if node["class"] == "COLUMN_REF":
        name, *fields = node["column_names"]
        return node if name in bound else {**node, "column_names": [rename(name), *fields]}
    if node["class"] == "LAMBDA" and node.get("syntax_type") == "LAMBDA_KEYWORD":
        bound += tuple(column_names(node["lhs"]))
    return map_operands(node, lambda operand: rename_columns(operand, rename, bound))


def column_names(node: Node) -> list[str]:
    found: dict[str, str] = {}
    rename_columns(node, lambda name: found.setdefault(name, name))
    return list(found)


def _too_deep() -> UsageError:
    return UsageError(f"the expression is more than {MAX_DEPTH} operations deep")


def refuse_clock(name: str) -> None:
    """Refuse a bare word such as `current_date`, which is no column but a clock function."""
    if name.lower() in ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"):
        raise UsageError(f"{name} changes from run to run", remedy=_ROW_WISE)


def check_row_wise(node: Node, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise _too_deep()
    if node["class"] in _REFUSED:
        raise UsageError(_REFUSED[node["class"]], remedy=_ROW_WISE)
    inner = operands(node)
    if node["class"] == "FUNCTION":
        name = node["function_name"].lower()
        function = functions().get(name)
        if function is None:
            raise unknown_name("function", name, [known for known in functions() if known.isidentifier()])
        if not function.is_scalar:
            raise UsageError(f"{name}() does not give one value for each row", remedy=_ROW_WISE)
        reads_clock = name in _CHANGING or name.startswith(_CHANGING_PREFIXES)
        if function.is_volatile or reads_clock or (name == "age" and len(inner) == 1):
            raise UsageError(f"{name}() changes from run to run", remedy=_ROW_WISE)
    for operand in inner:
        check_row_wise(operand, depth + 1)
