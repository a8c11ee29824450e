"""Which files make one table."""

import itertools
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.files.archives.solid import unpack_ahead
from ddbmigrate.connectors.files.data_file import DataFile, reading
from ddbmigrate.connectors.files.formats.catalogue import Format
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.paths import dated_series, numbered_series, unwrapped
from ddbmigrate.connectors.files.patterns import Value, field_arrays
from ddbmigrate.connectors.files.pieces import ROW_ID, Context, Part
from ddbmigrate.connectors.files.scanning import look_at_each
from ddbmigrate.connectors.files.sections import UNREADABLE, Sections
from ddbmigrate.connectors.source import Recorded, Stamp
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.names import unique_names
from ddbmigrate.mappings.records import replace

Columns = frozenset[str]
Earlier = Mapping[str, Collection[str]]  # the names of the files that each table was loaded from

_MOST_LOOKS = 20  # at the files of a table that exists, to find one that a new file is like


class Group(Struct, eq=False, dict=True):
    """The files of one table."""

    kind: Format
    section: str = ""  # set where the files have several sheets or datasets
    parts: list[Part] = []
    name: str | None = None  # where a plan or an earlier run has given it one
    fields: Mapping[DataFile, Mapping[str, Value]] = {}  # from their paths
    earlier: Collection[str] = ()  # the loaded tables that it may be
    reserved: Collection[str] = ()  # the loaded tables of sheets or datasets, whose names no other may take
    deserted: dict[DataFile, list[str]] = {}  # see `Sections.deserted`

    @property
    def label(self) -> str:
        return self.section.replace("/", "_")

    def field_arrays(self, where: str, file_column: str | None = None) -> dict[str, pa.Array]:
        """Return the values of each field of the paths, one to a file, and the files' names if asked."""
        fields = field_arrays([self.fields.get(part.file, {}) for part in self.parts], where)
        return fields | ({file_column: pa.array(list(self.numbers), pa.string())} if file_column else {})

    @cached_property
    def stamps(self) -> dict[str, Stamp]:
        return {part.file.name: part.file.stamp for part in self.parts}

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {part.file.name: number for number, part in enumerate(self.parts)}


class Loaded(Struct, frozen=True):
    """This is what earlier runs loaded, by table."""

    files: Earlier = {}
    recorded: Mapping[str, Recorded] = {}

    def only(self, tables: Iterable[str]) -> "Loaded":
        return Loaded({table: self.files[table] for table in tables}, self.recorded)


def by_format(kinds: Mapping[DataFile, Format], context: Context, loaded: Loaded, folder: str) -> list[Group]:
    """Return a group for each format and sheet, or for each file where the user asks for that."""
    found: dict[Format, dict[DataFile, list[str]]] = {}
    with_sections = {kind for kind in set(kinds.values()) if hasattr(kind.reader, "sections")}
    for file, kind in kinds.items():
        if kind in with_sections:
            found.setdefault(kind, {})[file] = _sections(file, kind, context, alone=len(kinds) == 1)
    labellers = {
        kind: Sections(kind, own, context.options, loaded.files, loaded.recorded, folder)
        for kind, own in found.items()
    }
    groups: dict[tuple[Format, str, DataFile | None], Group] = {}
    for file, kind in kinds.items():
        sections = labellers.get(kind)
        deserted = sections.deserted(file) if sections else []
        for label, section in sections.labels(file).items() if sections else [("", "")]:
            key = (kind, label, file if context.options.group == "file" else None)
            if key not in groups:
                groups[key] = Group(kind, label)
                groups[key].earlier = sections.tables_labelled(label) if sections else loaded.files
                groups[key].reserved = sections.table_names if sections else ()
            groups[key].parts.append(Part(file, section))
            if deserted:
                groups[key].deserted[file] = deserted
    return list(groups.values())


def _sections(file: DataFile, kind: Format, context: Context, alone: bool) -> list[str]:
    try:
        sections = kind.reader.sections(file, context)
    except SourceError:
        if alone:
            raise
        return [UNREADABLE]  # its table raises this again, and the others can still be listed
    if not sections:
        context.leave_out("as holding no table", file.name)
    return sections


class _Cluster(Struct, eq=False, dict=True):
    """Files with the same columns."""

    columns: Columns
    parts: list[Part]

    @cached_property
    def dated(self) -> set[str]:
        return {dated_series(part.file.name) for part in self.parts}

    @cached_property
    def numbered(self) -> set[str]:
        return {numbered_series(part.file.name) for part in self.parts}


def by_columns(whole: Group, options: Options, earlier: Earlier, folder: str) -> list[Group]:
    """Split the files of one format into tables. Those that an earlier run loaded stay in their table."""
    history = _History(whole, earlier)
    known: dict[str | None, list[Part]] = {}
    for part in whole.parts:
        known.setdefault(history.table_of(part.file), []).append(part)
    new = known.pop(None, [])
    tables = [replace(whole, parts=parts, name=name) for name, parts in known.items()]
    if len(whole.parts) == 1 and new:
        tables = [replace(whole, parts=new, name=history.successor_of(new))]
    elif new:
        tables = _with_new_files(whole, tables, new, history, Context(options), folder)
    order = {part.file: position for position, part in enumerate(whole.parts)}
    for table in tables:
        table.parts.sort(key=lambda part: order[part.file])
    return sorted(tables, key=lambda table: order[table.parts[0].file])


def with_loaded_name(group: Group, earlier: Earlier, by_file: bool) -> Group:
    """Give a group of sheets that the user has formed the name under which it was loaded."""
    own = [t for t in group.earlier if not by_file or group.parts[0].file.name in earlier[t]]
    return replace(group, name=own[0]) if group.reserved and len(own) == 1 else group


def _with_new_files(
    whole: Group, tables: list[Group], new: list[Part], history: "_History", context: Context, folder: str
) -> list[Group]:
    def clusters_of(parts: Sequence[Part]) -> list[_Cluster]:
        alike: dict[Columns, list[Part]] = {}
        unpack_ahead(part.file for part in parts)
        found = look_at_each(lambda part: _first_columns(part, whole.kind, context), parts)
        for part, columns in zip(parts, found, strict=True):
            alike.setdefault(columns, []).append(part)
        return [_Cluster(columns, own) for columns, own in alike.items()]

    samples = {table: _samples(table) for table in tables}
    seen: dict[Group, list[_Cluster]] = {table: [] for table in tables}

    def home_of(cluster: _Cluster) -> Group | None:
        while True:
            for table, theirs in seen.items():
                if any(_are_one_table(cluster, other, table, folder) for other in theirs):
                    return table
            more = {table: part for table, parts in samples.items() if (part := next(parts, None))}
            if not more:
                return None
            for table, part in more.items():
                seen[table] += clusters_of([part])

    unreadable: list[Part] = []
    for cluster in clusters_of(new):
        if not cluster.columns:
            unreadable = cluster.parts
            continue
        if (home := home_of(cluster)) is None:
            name = history.successor_of(cluster.parts)
            is_taken = any(table.name == name for table in seen)
            seen[home := replace(whole, parts=[], name=None if is_taken else name)] = []
        home.parts += cluster.parts
        seen[home].append(cluster)
    tables, is_one_table = list(seen), len(seen) < 2
    by_series = {_without_numbers(p): t for t in tables for p in t.parts} if unreadable else {}
    for part in unreadable:
        series = _without_numbers(part)
        if series not in by_series and not (is_one_table and tables):
            tables.append(by_series.setdefault(series, replace(whole, parts=[])))
        by_series.get(series, tables[0]).parts.append(part)
    return tables


def _without_numbers(part: Part) -> str:
    return re.sub(r"\d+", "", dated_series(part.file.name))


def _samples(table: Group) -> Iterator[Part]:
    """Yield the newest file of each series in a table, newest first, up to a limit."""
    newest: dict[str, Part] = {}
    for part in sorted(table.parts, key=lambda part: part.file.modified)[::-1]:
        if newest.setdefault(numbered_series(part.file.name), part) is part:
            yield part
        if len(newest) == _MOST_LOOKS:
            return


def _are_one_table(one: _Cluster, other: _Cluster, table: Group, folder: str) -> bool:
    """Files are plainly one table if they have the same columns, or like names and columns that grew."""
    shared = one.columns & other.columns
    if one.columns == other.columns or not shared:
        return bool(shared)
    shares_half = 2 * len(shared) >= len(one.columns | other.columns)
    own_columns = min(len(one.columns - shared), len(other.columns - shared))
    if one.dated & other.dated or (table.kind.has_children and shares_half):  # JSON leaves out empty columns
        return True
    if one.numbered & other.numbered:
        return own_columns <= (1 if table.name else 0)  # a table that exists must hear of a renamed column
    return table.name == folder and shares_half and not own_columns


def _first_columns(part: Part, kind: Format, context: Context) -> Columns:
    """Return a file's column names, or none if it is blank or damaged."""
    try:
        if kind.is_typed:
            with reading(part.file), kind.reader.open_typed(part, context.options) as opened:
                names = unique_names(opened.schema.names)
        elif hasattr(kind.reader, "column_names"):
            names = kind.reader.column_names(part, context)
        else:
            with closing(kind.reader.scan(part, context)) as pieces:
                names = next((piece.batch.data.schema.names for piece in pieces), [])
    except SourceError:
        return frozenset()
    return frozenset(map(str.casefold, names)) - {ROW_ID}


class _History:
    """Tells from its path alone which table of an earlier run a file belongs to."""

    def __init__(self, whole: Group, earlier: Earlier) -> None:
        # A child table has the same files as its parent, under a longer name.
        tables = sorted(whole.earlier, key=len, reverse=True)
        self._tables = {name: table for table in tables for name in earlier[table]}
        self._present = {part.file.name for part in whole.parts}
        self._extensions = {part.file.extension for part in whole.parts}

    @cached_property
    def _of_this_format(self) -> dict[str, str]:
        return {
            name: table
            for name, table in self._tables.items()
            if posixpath.splitext(unwrapped(name))[1][1:].lower() in self._extensions
        }

    @cached_property
    def _by_series(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for name, table in self._of_this_format.items():
            found.setdefault(dated_series(name), set()).add(table)
        return found

    @cached_property
    def _gone(self) -> dict[str, str]:
        return {name: table for name, table in self._of_this_format.items() if name not in self._present}

    @cached_property
    def _gone_by_ending(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for name, table in self._gone.items():
            for ending in _endings(name):
                found.setdefault(ending, set()).add(table)
        return found

    def table_of(self, file: DataFile) -> str | None:
        """Return the table of this file, of its like of another date, or of this file before it moved."""
        if not self._tables or file.name in self._tables:
            return self._tables.get(file.name)
        moved = (self._gone_by_ending.get(ending) for ending in _endings(file.name))
        tables = next(
            filter(None, itertools.chain([self._by_series.get(dated_series(file.name))], moved)), ()
        )
        return next(iter(tables)) if len(tables) == 1 else None

    def successor_of(self, parts: Sequence[Part]) -> str | None:
        """Return the table whose files, now cleared away, were numbered as these are."""
        series = {numbered_series(part.file.name) for part in parts} if self._tables else set()
        tables = {table for name, table in self._gone.items() if numbered_series(name) in series}
        return tables.pop() if len(tables) == 1 else None


def _endings(path: str) -> list[str]:
    """Return `a/b.csv` and `b.csv` for `a.zip/b.csv.gz`."""
    names = unwrapped(path).split("/")
    return ["/".join(names[start:]) for start in range(len(names))]
