"""Counts and reads the rows of one table."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import product
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ddbmigrate.connectors.dolphindb import scripts
from ddbmigrate.connectors.dolphindb.connection import MIN_BLOCK_ROWS, Connection
from ddbmigrate.connectors.dolphindb.decode import Mixed, Table, Vector, as_list
from ddbmigrate.connectors.dolphindb.encode import encode_table
from ddbmigrate.connectors.dolphindb.faults import (
    OUT_OF_MEMORY,
    TOO_MANY_PARTITIONS,
    Busy,
    Refusal,
    is_about_form,
)
from ddbmigrate.connectors.dolphindb.schemas import ask_scheme
from ddbmigrate.connectors.dolphindb.server import Server
from ddbmigrate.connectors.target_source import row_bytes
from ddbmigrate.mappings.convert import convert
from ddbmigrate.mappings.design import WHOLE_TABLE, Key, Level, Scope, TableDesign
from ddbmigrate.mappings.errors import TargetError
from ddbmigrate.mappings.types import MONTH, SYMBOL, DdbType

_BLOCK_BYTES = 16 << 20


class Rows(Struct, frozen=True):
    server: Server
    path: str
    design: TableDesign
    where: str

    def count(self, scope: Scope) -> int:
        rows = self._count(scripts.scope_terms(self.design, scope))
        if rows is None and scope.key is not None:
            raise TargetError("one scope has more partitions than the server lets a query touch", self.where)
        return sum(self.counts(0).values()) if rows is None else rows

    def _ask(self, script_of: Callable[[list[str]], str], terms: Sequence[str]) -> Any:
        """Run a query, by `hashBucket` if the server refuses it by `partition`."""
        spelled, plain = self.server.spelled(terms), scripts.plain_terms(terms)
        try:
            return self.server.run(script_of(spelled))
        except Refusal as error:
            if spelled == plain or not is_about_form(error):
                raise
        answer = self.server.run(script_of(plain))
        self.server.prunes_buckets = False
        return answer

    def count_where(self, terms: Sequence[str]) -> int:
        """Count matching rows. Where no partition matches, a server might answer NULL or nothing."""
        found = as_list(self._ask(partial(scripts.count, self.path, self.design.name), terms))
        if len(found) > 1 or not all(type(each) is int or each is None for each in found):
            raise TargetError("the server's count has an unexpected form", self.where)
        return sum(filter(None, found))

    def _count(self, terms: Sequence[str]) -> int | None:
        """Return the count, or None where the query would touch too many partitions."""
        try:
            return self.count_where(terms)
        except Refusal as error:
            if self.design.levels and TOO_MANY_PARTITIONS.search(error.line):
                return None
            raise

    def counts(self, level: int, terms: Sequence[str] = (), only: Collection[Key] = ()) -> dict[Scope, int]:
        if not self.design.levels:
            found = {WHOLE_TABLE: self.count(WHOLE_TABLE)}
        elif self.design.levels[level].kind == "VALUE":
            found = self._counts_by_value(level, terms)
        elif self.design.levels[level].kind == "RANGE" and self.design.levels[level].type == MONTH:
            found = self._counts_by_months(level, terms)
        else:
            present = (
                self._present(level)
                if self.design.levels[level].kind == "RANGE"
                else self.design.levels[level]
            )
            grown = self.design.with_values(level, present.values)
            keys = only or range(present.buckets or len(present.lists) or len(present.values) - 1)
            found = {}
            for scope in (Scope(level, key) for key in keys):
                found[scope] = self.count_where([*terms, *scripts.scope_terms(grown, scope)])
        self.server.link.expect(sum(found.values()) * row_bytes(self.design))  # Reading may follow.
        return {scope: rows for scope, rows in found.items() if rows and (not only or scope.key in only)}

    def _counts_by_months(self, level: int, terms: Sequence[str]) -> dict[Scope, int]:
        """Count by month in one query, since a scheme by year has dozens of ranges, mostly empty."""
        bounds = [int(bound) for bound in self._present(level).values]
        found: Counter[Scope] = Counter()
        for month, rows in self._counts_by_value(level, terms, range(bounds[0], bounds[-1])).items():
            found[Scope(level, bisect_right(bounds, int(month.key or 0)) - 1)] += rows
        return found

    def _present(self, level: int) -> Level:
        return ask_scheme(self.server, self.path).levels[level]

    def _counts_by_value(
        self, level: int, terms: Sequence[str], keys: Sequence[Key] = ()
    ) -> dict[Scope, int]:
        """Count in one query, which is halved for as long as it touches too many partitions."""
        chosen = scripts.values_terms(self.design, level, keys) if keys else []
        try:
            groups = self._ask(
                partial(scripts.count_by_value, self.path, self.design, level), [*terms, *chosen]
            )
        except Refusal as error:
            if (
                not TOO_MANY_PARTITIONS.search(error.line)
                or len(keys := keys or self._present(level).values) < 2
            ):
                raise
            first, second = keys[: len(keys) // 2], keys[len(keys) // 2 :]
            return self._counts_by_value(level, terms, first) | self._counts_by_value(level, terms, second)
        if not isinstance(groups, Table) or groups.columns.keys() != {scripts.GROUP_KEY, scripts.GROUP_ROWS}:
            raise TargetError("the server's counts have an unexpected form", self.where)
        pairs = zip(
            *(as_list(groups.columns[name]) for name in (scripts.GROUP_KEY, scripts.GROUP_ROWS)), strict=True
        )
        return {Scope(level, key): rows for key, rows in pairs}

    def read(
        self, scope: Scope, columns: Sequence[str], only: Sequence[str] = ()
    ) -> Iterator[pa.RecordBatch]:
        terms = [*scripts.scope_terms(self.design, scope), *only]
        levels = [n for n in range(len(self.design.levels)) if scope.key is None or n != scope.level]
        rows = self._count(terms) if levels else None
        for leaf in self._leaves(terms, levels, math.inf if rows is None else rows):
            yield from self.select(columns, leaf)

    def find(self, scope: Scope, keys: pa.RecordBatch, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        try:
            yield from self.select(columns, scripts.scope_terms(self.design, scope), keys)
        except Refusal as error:
            if scope.key is not None or not TOO_MANY_PARTITIONS.search(error.line):
                raise
            for each in self.counts(0):
                yield from self.find(each, keys, columns)

    def upload_keys(self, connection: Connection, keys: pa.RecordBatch) -> tuple[str, list[str]]:
        """See `scripts.among_uploaded`."""
        names = keys.schema.names
        connection.upload(scripts.BATCH, encode_table(keys, list(map(self.design.type_of, names))))
        return scripts.among_uploaded(names)

    def select(
        self, columns: Sequence[str], terms: list[str], keys: pa.RecordBatch | None = None
    ) -> Iterator[pa.RecordBatch]:
        types, readers = self.design.types, self.server.readers
        schema = pa.schema(map(self.design.arrow_schema.field, columns))
        with readers.turn(), self.server.borrow() as connection:
            try:
                for part in scripts.part_terms(self.design, readers.parts):
                    with closing(self._blocks(connection, columns, terms + part, keys)) as blocks:
                        for block in blocks:
                            if list(map(str.lower, block.columns)) != list(map(str.lower, columns)):
                                raise TargetError(
                                    "the server returned other columns than were asked for", self.where
                                )
                            self.server.link.expect(block.rows * row_bytes(self.design))
                            if block.rows:
                                named = zip(columns, block.columns.values(), strict=True)
                                arrays = [
                                    typed(v, types[name], f"{self.where}, column {name}") for name, v in named
                                ]
                                yield pa.record_batch(arrays, schema=schema)
            except Busy as error:
                if OUT_OF_MEMORY.search(error.line):
                    readers.cut_back()
                raise

    def _blocks(
        self, connection: Connection, columns: Sequence[str], terms: list[str], keys: pa.RecordBatch | None
    ) -> Generator[Table]:
        """A query that is refused is tried in the plainer forms, and the first that works is kept."""
        has_blobs = any(self.design.type_of(name).family == "blob" for name in columns)
        block_rows = max(MIN_BLOCK_ROWS, 0 if has_blobs else _BLOCK_BYTES // row_bytes(self.design))
        spelled = self.server.spelled(terms)
        spellings = dict.fromkeys(map(tuple, (spelled, scripts.plain_terms(terms))))
        forms = list(product((block_rows, 0) if self.server.sends_blocks else (0,), spellings))
        compressed = self.server.link.compresses(connection)
        for form in forms:
            size, conditions = form
            naming, among = ("", []) if keys is None else self.upload_keys(connection, keys)
            query = naming + scripts.select(self.path, self.design.name, columns, [*conditions, *among])
            try:
                yield from connection.blocks(query, size, compressed)
            except Refusal as error:  # It comes before any block.
                if form == forms[-1] or not is_about_form(error):
                    raise
            else:
                self.server.sends_blocks &= bool(size)
                self.server.prunes_buckets &= list(conditions) == spelled
                return

    def _leaves(self, terms: list[str], levels: list[int], rows: float) -> Iterator[list[str]]:
        """The server builds a whole result in memory, so a query takes one partition, or few rows."""
        if not levels or rows <= MIN_BLOCK_ROWS:
            yield terms
            return
        design = self.design
        if design.levels[levels[0]].kind == "RANGE":
            design = design.with_values(levels[0], self._present(levels[0]).values)
        for scope, held in self.counts(levels[0], terms).items():
            yield from self._leaves(terms + scripts.scope_terms(design, scope), levels[1:], held)


def typed(values: object, wanted: DdbType, where: str) -> pa.Array:
    """Return a column of a reply as a typed array, with no value changed."""
    if isinstance(values, Mixed):
        parts = [_from_iotany(part, wanted, where) for part in values.parts if len(part)]
        return pa.concat_arrays([pa.array([], wanted.arrow), *parts]).take(values.order)
    if not isinstance(values, Vector):
        raise TargetError(f"the server's values have no single type, and {wanted} was expected", where)
    if values.type != wanted and not values.type.family == wanted.family == "text":
        raise TargetError(f"the server's values are {values.type}, and {wanted} was expected", where)
    try:
        values.array.validate(full=True)
    except pa.ArrowInvalid as error:
        raise TargetError(f"a value is not a valid {wanted} ({error})", where) from None
    return pc.dictionary_encode(values.array) if wanted == SYMBOL else values.array.cast(wanted.arrow)


def _from_iotany(part: Vector, wanted: DdbType, where: str) -> pa.Array:
    values = typed(part, part.type, where)
    if (part.type.family == "text") == (wanted.family == "text"):
        converted = convert(values, wanted)
        if not converted.flaws:
            return converted.array
    remedy = "Leave this column out, or give it a type that holds them."
    raise TargetError(f"this IOTANY column has {part.type} values that {wanted} cannot hold", where, remedy)
