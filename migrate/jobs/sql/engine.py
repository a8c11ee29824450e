"""DuckDB runs each query. It sees no file, only the streams of Arrow batches that it is given."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.embedded_sql import connect, quote_name, quote_text
from ddbmigrate.jobs.sql.lineage import Node, passed_on
from ddbmigrate.jobs.sql.statements import Query
from ddbmigrate.jobs.sql.tokens import SqlSyntaxError, Token
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.errors import SourceError, UsageError

_BATCH_ROWS = 65_536


class Stream(Struct, frozen=True):
    schema: pa.Schema
    batches: Callable[[], Iterable[pa.RecordBatch]]  # from the start, each time
    count: Callable[[], int] | None = None  # where that is quicker than reading

    @classmethod
    def of(cls, table: pa.Table) -> "Stream":
        return cls(table.schema, table.to_batches)


def _for_duckdb(values: pa.Array) -> pa.Array:
    """Return the values in a type that DuckDB neither refuses nor truncates."""
    if pa.types.is_float16(values.type):
        return values.cast(pa.float32())
    if pa.types.is_duration(values.type):
        return values.view(pa.int64())
    return render(values) if re.search("decimal256|duration|halffloat", str(values.type)) else values


class _Rescannable:
    """DuckDB can scan a stream any number of times through this wrapper."""

    def __init__(self, stream: Stream, faults: list[Exception]) -> None:
        self._stream, self._faults = stream, faults
        self._schema = pa.schema(
            (field.name, _for_duckdb(pa.nulls(0, field.type)).type) for field in stream.schema
        )

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        try:
            for batch in self._stream.batches():
                yield pa.record_batch(list(map(_for_duckdb, batch.columns)), schema=self._schema)
        except Exception as error:
            self._faults.append(error)  # DuckDB would keep only its text
            raise


def _token_sql(token: Token) -> str:
    if token.kind == "text":
        # The space keeps a word before it from becoming a prefix, as in e'...'.
        return " " + quote_text(token.value)
    text = quote_name(token.value) if token.kind in ("name", "quoted") else token.value
    return text if token.is_joined else " " + text


def sql_text(tokens: Sequence[Token]) -> str:
    return "".join(map(_token_sql, tokens))


@cache
def aggregate_names() -> frozenset[str]:
    """Return the upper-case names of DuckDB's aggregates, and of the macros that are built on them."""
    with closing(connect()) as connection:
        functions = connection.sql(
            "SELECT upper(function_name), function_type, upper(macro_definition) FROM duckdb_functions()"
        ).fetchall()
    names = {name for name, kind, _ in functions if kind == "aggregate"}
    calls = {name: set(re.findall(r'(\w+)"?\(', body)) for name, _, body in functions if body}
    while more := {name for name, called in calls.items() if called & names} - names:
        names |= more
    return frozenset(names)


class Engine:
    """An engine runs one query. `run` may be called from several threads."""

    def __init__(self, query: Query, scratch: Path) -> None:
        self._query, self._sql = query, sql_text(query.tokens)
        self._connection = connect(scratch)

    def table_names(self) -> dict[tuple[str, str], bool]:
        """Map the schema and name of each table that the query reads to whether a WITH defines it."""
        tables, defined = set[tuple[str, str]](), set[str]()

        def visit(node: Node) -> Node:
            if node.get("type") == "BASE_TABLE":
                tables.add((node["schema_name"], node["table_name"]))
            defined.update(entry["key"].lower() for entry in node.get("cte_map", {}).get("map", ()))
            return node

        self._parsed(visit)
        return {
            (schema, name): not schema and name.lower() in defined
            for schema, name in tables
            if name not in self._query.relations
        }

    def passed_on(self, outputs: Sequence[str], chosen: Iterable[int]) -> set[str]:
        """Return the input columns whose values reach the result's columns at the `chosen` positions."""
        with self._explained([]):
            return passed_on(self._parsed(dict), outputs, chosen)

    def _parsed(self, visit: Callable[[Node], Node]) -> Node:
        with self._explained([]):
            ((text,),) = self._connection.execute("SELECT json_serialize_sql(?)", [self._sql]).fetchall()
            tree = json.loads(text, object_hook=visit)
        if tree["error"]:
            raise self._syntax_error(tree["error_message"], int(tree.get("position", 0)))
        return tree["statements"][0]["node"]

    def _syntax_error(self, problem: str, position: int) -> UsageError:
        for token in self._query.tokens:
            if (position := position - len(_token_sql(token))) < 0:
                break
        problem = "syntax error" if self._query.has_secrets else problem
        remedy = "Around its volumes, a query is one SELECT in DuckDB's SQL; a ; ends it."
        return SqlSyntaxError(problem, token.place, remedy)

    @contextmanager
    def _explained(self, faults: list[Exception], where: str | None = None) -> Iterator[None]:
        import duckdb

        try:
            yield
        except RecursionError:
            raise UsageError("the query is nested too deeply", remedy="Simplify it.") from None
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            if faults:
                raise faults[0] from None
            problem = re.split(r"\s*LINE \d+:", str(error))[0]
            if self._query.has_secrets:
                problem = re.sub(r"'[^']*'", "'***'", problem)
            is_of_values = re.match("Conversion|Invalid Input|Out of Range", problem)
            raise (SourceError if is_of_values else UsageError)(problem, where, "Mend the query.") from None

    @contextmanager
    def run(
        self, streams: Mapping[tuple[str, str], Stream], where: str | None = None
    ) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
        """Run the query over `streams`, keyed by schema and name, and yield its schema and batches."""
        faults: list[Exception] = []

        def batches() -> Iterator[pa.RecordBatch]:
            with self._explained(faults, where):
                yield from reader

        with closing(self._connection.cursor()) as cursor:
            with self._explained(faults, where):
                for (schema, name), stream in streams.items():
                    own = f"{schema}#{name}" if schema else name
                    cursor.register(own, _Rescannable(stream, faults))
                    if schema:
                        cursor.sql(f"CREATE SCHEMA IF NOT EXISTS {quote_name(schema)}")
                        view = f"{quote_name(schema)}.{quote_name(name)}"
                        cursor.sql(f"CREATE OR REPLACE VIEW {view} AS FROM {quote_name(own)}")
                reader = cursor.sql(self._sql).to_arrow_reader(_BATCH_ROWS)
            with reader:
                yield reader.schema, batches()

    def close(self) -> None:
        self._connection.close()
