"""Nested records as tables: objects become columns, and lists of objects become linked child tables."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from ddbmigrate.connectors.files.data_file import DataFile
from ddbmigrate.connectors.files.formats.cells import MAX_DEPTH, Column, Flat, batch_of, column_of, kinds_in
from ddbmigrate.connectors.files.formats.sampling import Sampler
from ddbmigrate.connectors.files.inference.profile import Form
from ddbmigrate.connectors.files.pieces import (
    PARENT_ROW_ID,
    ROW_ID,
    BadRow,
    Context,
    KeyPath,
    Piece,
    malformed,
)
from ddbmigrate.connectors.source import Batch
from ddbmigrate.mappings.buffers import Numbers, from_numpy
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.names import unique_names

VALUE = "value"  # the column of a record that is a bare value
BLOCK_BYTES = 1 << 20
MIN_FLAT_BYTES = 16 << 10  # a smaller block is quicker to read a record at a time
FEWEST_RECORDS, MOST_JOINED_BLOCKS = 1000, 16
_MOST_NARROW_COLUMNS, _MOST_JOINED_CELLS = 100, 1_000_000
_MAX_CELLS = 2_000_000
MAX_KEYS = 5_000
_MAX_CHILD_TABLES = 200
_WIDTH_REMEDY = (
    "Name the rows with --option root=PATH, or keep nested values whole with --option nested=json."
)


def may_be_flat(block: bytes, context: Context) -> bool:
    """Tell whether to try it as `Flat`, which cannot be cut to a range of rows or give child tables."""
    return len(block) >= MIN_FLAT_BYTES and context.options.rows is None and not context.child_paths


class _SameName(Exception):
    """Two keys would get one column name, and which of them keeps it would depend on their order."""


class KeyNames:
    """This gives each key of a file one column name, even where two keys such as `a.b` would get the same."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._tables: dict[KeyPath, dict[KeyPath | str, str]] = defaultdict(dict)

    def of(self, table: KeyPath, columns: Sequence[KeyPath | str]) -> list[str]:
        """Name columns, which are given by their whole path of keys, or by name if they link tables."""
        known = self._tables[table]
        if new := [each for each in columns if each not in known]:
            wanted = [each if isinstance(each, str) else ".".join(each[len(table) :]) for each in new]
            self._check_order(table, [*known, *new])
            known |= zip(new, unique_names([*known.values(), *wanted])[len(known) :], strict=True)
        return [known[each] for each in columns]

    def _check_order(self, table: KeyPath, columns: Sequence[KeyPath | str]) -> None:
        """Stop unless the least nested of like keys comes first, or two files could swap their columns."""
        last: dict[str, KeyPath] = {}
        for path in (each for each in columns if not isinstance(each, str)):
            name = ".".join(path[len(table) :])
            if (len(other := last.get(name, ())), other) > (len(path), path):
                raise _SameName(f"the keys {list(other)} and {list(path)} would both make the column {name}")
            last[name] = path

    def flat(self, keys: Iterable[str]) -> list[str]:
        return self.of((), [ROW_ID, *((key,) for key in keys)])

    def forms(self, keys: Iterable[str]) -> list[Form]:
        """Return the form in which the scan wants the column of each key of a flat record."""
        return list(map(self._context.form_of, self.flat(keys)[1:]))


def pieces_of(
    blocks: Iterable[list[Any] | Flat], file: DataFile, context: Context, names: KeyNames
) -> Iterator[Piece]:
    """`blocks` are records, each lot from about BLOCK_BYTES of the file."""
    splitter, wanted, seen = _Splitter(file, context, names), context.options.rows_within(), 0
    sampler = Sampler()
    try:
        for block in _gathered(blocks, context):
            if isinstance(block, Flat):
                yield splitter.flat_piece(block)
                continue
            if records := block[max(wanted.start - seen, 0) : wanted.stop - seen]:
                sampler.add(records, splitter.records)
                yield from splitter.pieces(records, (), None)
            seen += len(block)
            if seen >= wanted.stop:
                break
        if context.child_paths:
            context.samples[file.name] = (
                sampler.sample(with_children=False),
                sampler.sample(with_children=True),
            )
    except _SameName as error:
        raise SourceError(str(error), file.name, "Rename one, or use --option nested=json.") from None
    except RecursionError:
        raise SourceError(
            f"values are nested over {MAX_DEPTH} deep", file.name, "Flatten the file."
        ) from None
    except UnicodeEncodeError:
        raise SourceError(
            "a string holds half of a surrogate pair", file.name, "Mend that \\u escape."
        ) from None


def _gathered(blocks: Iterable[list[Any] | Flat], context: Context) -> Iterator[list[Any] | Flat]:
    """Each column of each lot has a fixed cost, so wide records need more than one block to a lot."""
    lots: list[list[Any]] = []
    for block in blocks:
        is_flat = isinstance(block, Flat)
        lots.append([] if isinstance(block, Flat) else block)
        columns = max(len(context.column_paths), *(len(_as_object(record)) for record in lots[-1][:1]), 0)
        is_wide = columns > _MOST_NARROW_COLUMNS and context.options.rows is None
        fewest = min(FEWEST_RECORDS, _MOST_JOINED_CELLS // columns) if is_wide else 0
        if is_flat or sum(map(len, lots)) >= fewest or len(lots) == MOST_JOINED_BLOCKS:
            yield [*itertools.chain(*lots)]
            lots.clear()
        if is_flat:
            yield block
    yield [*itertools.chain(*lots)]


def _as_object(record: Any) -> dict[str, Any]:
    if isinstance(record, list):
        return {f"f{position}": value for position, value in enumerate(record)}
    return record if isinstance(record, dict) else {} if isinstance(record, BadRow) else {VALUE: record}


class _Splitter:
    def __init__(self, file: DataFile, context: Context, names: KeyNames) -> None:
        self._file, self._context, self._names = file, context, names
        self._rows: Counter[KeyPath] = Counter()

    @property
    def records(self) -> int:
        """Count the file's records so far."""
        return self._rows[()]

    def _next_ids(self, table: KeyPath, count: int) -> Numbers:
        self._rows[table] += count
        return np.arange(self._rows[table] - count, self._rows[table], dtype=np.int64)

    def flat_piece(self, flat: Flat) -> Piece:
        self._context.column_paths.update([(key,) for key in flat.columns])
        self._check_keys(len(self._context.column_paths))
        ids = from_numpy(self._next_ids((), flat.rows))
        return Piece(batch_of(self._names.flat(flat.columns), [(ids, None), *flat.columns.values()]))

    def pieces(self, records: list[Any], table: KeyPath, parents: Any) -> Iterator[Piece]:
        objects = records if set(map(type, records)) == {dict} else list(map(_as_object, records))
        if (
            len(objects) > 1 and len(objects) * len(_keys(objects)) > _MAX_CELLS
        ):  # sparse: keep memory bounded
            self._check_keys(len(_keys(objects)))
            for half in (slice(len(records) // 2), slice(len(records) // 2, None)):
                yield from self.pieces(records[half], table, None if parents is None else parents[half])
            return
        ids = self._next_ids(table, len(records))
        columns: dict[KeyPath | str, Column] = {ROW_ID: (from_numpy(ids), None)}
        if parents is not None:
            columns[PARENT_ROW_ID] = from_numpy(parents), None
        children: list[tuple[KeyPath, list[Any]]] = []
        columns |= self._columns(objects, table, children)
        data = batch_of(self._names.of(table, list(columns)), list(columns.values())).data
        bad = [] if objects is records else [(n, r) for n, r in enumerate(records) if isinstance(r, BadRow)]
        yield Piece(Batch(data, malformed(bad)), table)
        for path, values in children:
            lists = [
                [] if value is None else value if isinstance(value, list) else [value] for value in values
            ]
            if items := list(itertools.chain.from_iterable(lists)):
                yield from self.pieces(items, path, np.repeat(ids, list(map(len, lists))))

    def _columns(
        self, objects: Sequence[dict[str, Any]], above: KeyPath, children: list[tuple[KeyPath, list[Any]]]
    ) -> Iterator[tuple[KeyPath, Column]]:
        if len(above) > MAX_DEPTH:
            raise RecursionError
        keys = _keys(objects)
        self._check_keys(len(keys))
        for key in keys:
            path, values = (*above, key), [record.get(key) for record in objects]
            kinds = kinds_in(values)
            if self._context.options.nested == "columns":
                if self._is_child(path, values, kinds):
                    children.append((path, values))
                    continue
                if dict in kinds:
                    yield from self._columns([v if type(v) is dict else {} for v in values], path, children)
                    values, kinds = [None if type(v) is dict else v for v in values], kinds - {dict}
            self._context.column_paths.add(path)
            self._check_keys(len(self._context.column_paths))
            yield path, column_of(values, kinds)

    def _is_child(self, path: KeyPath, values: list[Any], kinds: set[type]) -> bool:
        known = self._context.child_paths
        if (
            list in kinds
            and path not in known
            and any(dict in map(type, v) for v in values if type(v) is list)
        ):
            known.add(path)
            if len(known) > _MAX_CHILD_TABLES:
                raise SourceError(
                    f"this makes over {_MAX_CHILD_TABLES} tables", self._file.name, _WIDTH_REMEDY
                )
        return path in known

    def _check_keys(self, count: int) -> None:
        if count > MAX_KEYS:
            raise SourceError(
                f"there are more than {MAX_KEYS:,} different keys", self._file.name, _WIDTH_REMEDY
            )


def _keys(objects: Sequence[dict[str, Any]]) -> dict[str, None]:
    return dict.fromkeys(itertools.chain.from_iterable(objects))
