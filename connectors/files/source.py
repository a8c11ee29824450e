"""The source over a list of files."""

import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.access import Workers, unknown_name
from ddbmigrate.connectors.files import scratch
from ddbmigrate.connectors.files.archives import Archives
from ddbmigrate.connectors.files.archives.solid import unpack_ahead
from ddbmigrate.connectors.files.contents import Contents, has_known_size, unpivoted
from ddbmigrate.connectors.files.data_file import DataFile
from ddbmigrate.connectors.files.grouping import Group
from ddbmigrate.connectors.files.inferred_tables import are_as_expected, infer_tables
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.patterns import with_fields
from ddbmigrate.connectors.files.pieces import PARENT_ROW_ID, ROW_ID, Context, KeyPath, evened
from ddbmigrate.connectors.files.scratch import Spill
from ddbmigrate.connectors.files.sections import marks_of, may_be_renamed
from ddbmigrate.connectors.files.tables import Naming, left_out_of, tables_of
from ddbmigrate.connectors.files.typed_tables import typed_table
from ddbmigrate.connectors.source import (
    BATCH_BYTES,
    Batch,
    Expected,
    Outline,
    PartitionFilter,
    Recorded,
    Slice,
    SourceTable,
    Stamp,
    Unpivoting,
)
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.names import unique_names
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import listed

_LONG_ROW_BYTES = 1 << 10
_ROW_CHOOSING_OPTIONS = (
    "rows",
    "row_groups",
    "skip",
    "skip_below_header",
    "skip_footer",
    "root",
    "sheet",
    "dataset",
)


class FileSource:
    """A copy made by pickling holds no parsed data, and reads a table through its `handle`."""

    def __init__(
        self,
        address: str,
        files: Sequence[DataFile],
        options: Options,
        name: str,
        as_one: bool,
        archives: Archives | None = None,
        workers: Workers | None = None,
        is_sync: bool = False,
    ) -> None:
        if repeated := [name for name, count in Counter(file.name for file in files).items() if count > 1]:
            raise UsageError(f"{listed(repeated)} is given more than once", address, "Name each file once.")
        self.address, self._is_sync = address, is_sync
        self.listing_digest: str | None = None
        self._files, self._options, self._archives = files, options, archives
        self._faults = archives.unreadable if archives else {}
        self._naming = Naming(name, as_one, unreadable=list(self._faults))
        self._context = Context(options)
        for left_out, why in archives.left_out.items() if archives else ():
            self._context.leave_out(why, left_out)
        self._narrowed: dict[str, frozenset[str] | None] = {}
        self._shapes: dict[str, tuple[str | None, Unpivoting | None]] = {}  # see `reshape`
        self._workers = workers
        self._contents: dict[tuple[str, frozenset[str] | None], tuple[Group, dict[KeyPath, Contents]]] = {}
        self._expected: dict[str, Expected] | None = None  # by group; None until a plan is known
        self._exists: dict[str, Callable[[], bool]] = {}  # by group; see `ask_about_table`
        self._spill = Spill()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        naming = self._naming
        if self._workers:  # they only read tables that were described here
            return FileSource, (self.address, (), self._options, naming.folder, naming.as_one)
        arguments = (self.address, self._files, self._options, naming.folder, naming.as_one, self._archives)
        return (
            FileSource,
            arguments,
            {"_naming": naming, "_expected": self._expected, "_shapes": self._shapes},
        )

    @cached_property
    def _groups(self) -> dict[str, Group]:
        return tables_of(self._files, self._naming, self._context, self.address)

    @property
    def notes(self) -> Sequence[str]:
        groups, notes = self._groups, self._context.shown_notes()
        planned = {name for name, patterns in self._naming.planned.items() if patterns}
        sets = {name: list(group.numbers) for name, group in groups.items() if name not in planned}
        # A sync lists its new tables itself, and would take this note for something left out.
        if not self._is_sync and len(set(map(tuple, sets.values()))) > 1 and self._options.group is None:
            tables = listed([f"{name} ({listed(files)})" for name, files in sets.items()])
            notes.append(
                f"the files differ in format or columns, so they are tables: {tables}; see --option group"
            )
        return notes

    def _tables_in(self, name: str, files: frozenset[str] | None) -> tuple[Group, dict[KeyPath, Contents]]:
        """Return a group, or only these files of it, parsed once."""
        group = self._groups[name]
        # A few files alone must make the same tables as all do.
        places = self._places.values() if files is not None and group.kind.has_children else ()
        children = {path for owner, path in places if owner == name and path}
        with self._lock:
            if (name, files) not in self._contents:
                if files is not None:
                    group = replace(group, parts=[part for part in group.parts if part.file.name in files])
                expected = self._expected_of(name)
                unpack_ahead(part.file for part in group.parts)
                tables: dict[KeyPath, Contents]
                if group.kind.is_typed:
                    tables = {(): typed_table(group.parts, group.kind, self._options, expected or {})}
                else:
                    has_types = self._has_known_types(name, group)
                    context = Context(
                        self._options, expected, has_known_types=has_types, workers=self._workers
                    )
                    context.child_paths, context.numbered = children, self._numbered(name)
                    tables = infer_tables(group.parts, group.kind, context, self._spill)
                self._contents[name, files] = group, tables
            return self._contents[name, files]

    def _numbered(self, group: str) -> list[str]:
        """Return the keys of a group's tables that were loaded with ids, which they keep."""
        recorded = self._naming.recorded.items() if self._groups[group].kind.has_children else ()
        own = (name for name, record in recorded if ROW_ID in record.columns)
        return [name[len(group) + 1 :] for name in own if f"{name}_".startswith(f"{group}_")]

    def _gains_ids(self, name: str) -> bool:
        """Tell whether a table that was loaded without ids has a child now, so that all rows need theirs."""
        group, path = self._place(name)
        record = self._naming.recorded.get(name)
        if not (record and record.columns and self._groups[group].kind.has_children):
            return False
        below = (keys for owner, keys in self._places.values() if owner == group and keys != path)
        return ROW_ID not in record.columns and any(keys[: len(path)] == path for keys in below)

    @cached_property
    def _places(self) -> dict[str, tuple[str, KeyPath]]:
        """Return each table's group and keys. Only reading a nested file through shows its child tables."""
        places: list[tuple[str, KeyPath]] = [(name, ()) for name in self._groups]
        for name, group in self._groups.items():
            if group.kind.has_children and self._options.nested == "columns":
                try:
                    places += [(name, path) for path in self._tables_in(name, None)[1] if path]
                except SourceError:
                    continue  # raised again for whoever asks for that table
        return dict(
            zip(unique_names(["_".join((name, *path)) for name, path in places]), places, strict=True)
        )

    def table_names(self) -> list[str]:
        return list(self._places)

    def _place(self, name: str) -> tuple[str, KeyPath]:
        if name not in self._groups and name not in self._places:
            raise unknown_name("table", name, self._places, self.address)
        return (name, ()) if name in self._groups else self._places[name]

    def _view(self, name: str, wanted: PartitionFilter | None) -> tuple[Group, Contents, frozenset[str]]:
        """Return the files of a table that were read, their contents, and those that a filter rules out."""
        group_name, path = self._place(name)
        whole, (file_column, unpivoting) = self._groups[group_name], self._shapes.get(name, (None, None))
        files, skipped = self._narrowed.get(name), frozenset[str]()
        for unreadable, archive in self._unreadable(name).items():
            if files is None or unreadable in files:
                raise self._faults[archive]
        if wanted and (fields := whole.field_arrays(self.address, file_column)):
            is_wanted = np.logical_and.reduce([wanted(field, values) for field, values in fields.items()])
            skipped = frozenset(compress(whole.numbers, ~is_wanted))
        if skipped:
            shown = [file for file in whole.numbers if files is None or file in files]
            files = frozenset(shown) - skipped or frozenset(shown[-1:])  # one lends its columns
        group, tables = self._tables_in(group_name, files)
        if path not in tables:
            raise SourceError("these files hold none of its rows", f"table {name}", "Read all the files.")
        contents = unpivoted(tables[path], unpivoting, f"table {name}") if unpivoting else tables[path]
        if any(column.name == file_column for column in contents.columns):  # the files' own comes first
            self._shapes[name] = None, unpivoting
            return self._view(name, wanted)
        return (
            group,
            with_fields(contents, group.field_arrays(self.address, file_column), f"table {name}"),
            skipped,
        )

    def _unreadable(self, name: str) -> dict[str, DataFile]:
        """Name the archives that could not be listed, and the table's files that were loaded from them.

        They count as slices that cannot be read, so that a sync waits for them and takes none for lost.
        """
        loaded = self._naming.earlier.get(name, ())
        return {
            own: archive
            for archive in self._faults
            for own in (archive.name, *(file for file in loaded if file.startswith(f"{archive.name}/")))
        }

    def stamps(self, name: str, afresh: Collection[str] = ()) -> dict[str, Stamp]:
        unreadable = {own: archive.stamp for own, archive in self._unreadable(name).items()}
        return unreadable | self._groups[self._place(name)[0]].stamps

    def narrow(self, name: str, slices: Collection[str] | None) -> None:
        count = len(self._groups[self._place(name)[0]].parts)
        is_all = slices is None or (len(slices) == count and not self._faults)
        again = self._naming.earlier.get(name, ()) if self._gains_ids(name) else ()
        self._narrowed[name] = None if is_all else frozenset([*(slices or ()), *again])

    def rewritten(self, marks: Mapping[str, str]) -> list[str]:
        """Files share nothing."""
        return []

    def has_fixed_columns(self, name: str) -> bool:
        return not self._groups[self._place(name)[0]].kind.has_children

    def why_local(self, table: SourceTable) -> str | None:
        if self.address.lower().startswith(("http://", "https://")):
            return "each worker would download it again"
        is_typed = self._groups[self._place(table.name)[0]].kind.is_typed
        return None if is_typed or self._workers else "it was parsed here"

    def keep_names(
        self, earlier: Mapping[str, Collection[str]], recorded: Mapping[str, Recorded] | None = None
    ) -> None:
        self._naming = replace(self._naming, earlier=earlier, recorded=recorded or {})

    def left_out(self, name: str) -> Collection[str]:
        return left_out_of(name, self._groups[self._place(name)[0]], self._files, self._naming)

    def _check_is_no_renamed_sheet(self, name: str, group: Group, contents: Contents) -> None:
        """Stop a new table whose file has lost a loaded sheet with like columns, unless the user names it."""
        naming, columns = self._naming, {column.name for column in contents.columns}
        if name in naming.earlier or name in naming.planned:
            return
        for part in group.parts:
            for table in group.deserted.get(part.file, ()):
                record = naming.recorded.get(table, Recorded())
                if 2 * len(columns.intersection(record.columns)) >= len(columns):
                    spelt = table if table.lower() == record.target else record.target
                    raise may_be_renamed(name, part, spelt)

    def plan_tables(self, patterns: Mapping[str, Sequence[str]]) -> None:
        self._naming = replace(self._naming, planned=patterns)
        self._expected = self._expected or {}

    def _expected_of(self, group: str) -> Expected | None:
        return None if self._expected is None else self._expected.get(group, {})

    def ask_about_table(self, name: str, exists: Callable[[], bool]) -> None:
        self._exists[self._place(name)[0]] = exists

    def _has_known_types(self, name: str, group: Group) -> bool:
        if self._expected_of(name) or name in self._naming.earlier:
            return True
        is_large = sum(part.file.size for part in group.parts) > scratch.MEMORY_BYTES
        return is_large and name in self._exists and self._exists[name]()

    def expect(self, name: str, expected: Expected) -> bool:
        group = self._place(name)[0]
        before = self._expected_of(group) or {}
        more = {column.casefold(): family for column, family in expected.items()}
        # What a table holds says more than how a plan spells it.
        more |= {key: before[key] for key in more.keys() & before.keys() if more[key] in ("digits", "days")}
        changed = dict(more.items() - before.items())
        with self._lock:
            self._expected = {**(self._expected or {}), group: {**before, **more}}
            stale = [
                key
                for key, (_, tables) in self._contents.items()
                if key[0] == group
                and not all(are_as_expected(own.columns, changed) for own in tables.values())
            ]
            for key in stale:
                del self._contents[key]
        return bool(stale)

    def reshape(self, name: str, file_column: str | None, unpivoting: Unpivoting | None) -> None:
        self._shapes[name] = file_column, unpivoting

    def table(self, name: str, wanted: PartitionFilter | None = None) -> SourceTable:
        group, contents, skipped = self._view(name, wanted)
        self._check_is_no_renamed_sheet(name, group, contents)
        columns = tuple(contents.columns)
        fields = group.field_arrays(self.address)
        day = next((n for n, v in fields.items() if v.type == pa.date32() and not v.null_count), None)
        days = fields[day].to_pylist() if day else [None] * len(group.parts)
        spans = {each: pa.array([each, each]) for each in set(days) if each}
        chosen = [f"{key}={value}" for key in _ROW_CHOOSING_OPTIONS if (value := getattr(self._options, key))]
        slices = tuple(
            Slice(
                part.file.name,
                " ".join([f"{part.file.size}-{part.file.version}", *chosen]),
                contents.rows[number],
                contents.sizes[number],
                span=spans.get(days[number]),
                seams=contents.seams[number] if contents.seams else None,
                series=part.file.series,
                parents=contents.parents.get(part.file.name, ()),
                families=contents.families.get(part.file.name, ()),
            )
            for number, part in enumerate(group.parts)
            if part.file.name not in skipped
        )
        return SourceTable(
            name,
            group.kind.name,
            columns,
            slices,
            repeatable=True,
            partition_column=day,
            numbering=tuple(
                c.name for c in columns if c.name in (ROW_ID, PARENT_ROW_ID) and group.kind.has_children
            ),
            slices_are_files=True,
            marks=marks_of(group.section, group.parts) if hasattr(group.kind.reader, "sections") else {},
            excluded=tuple(self.left_out(name)),
            is_decoded=group.kind.is_typed,
            reader_bytes=contents.reader_bytes,
            notes=tuple(contents.notes),
            handle=(group.numbers, contents),
        )

    def read(
        self,
        table: SourceTable,
        part: Slice,
        columns: Sequence[str],
        start: int = 0,
        batch_bytes: int = BATCH_BYTES,
    ) -> Iterator[Batch]:
        numbers, contents = table.handle
        number = numbers[part.name]
        rows = contents.rows[number]
        is_sized = all(has_known_size(table.column(name).arrow_type) for name in columns)
        if not is_sized or contents.sizes[number] > _LONG_ROW_BYTES * rows:
            batch_bytes = min(batch_bytes, BATCH_BYTES // 2)  # the decoder's own buffers are large too
        step = max(batch_bytes * rows // max(contents.sizes[number], 1), 1)
        for batch in evened(contents.read(number, columns, start, step), batch_bytes, rows - start):
            start += len(batch.data)
            yield batch
        if start < rows or rows != part.rows:
            problem = f"{start:,} rows were read where {part.rows or 0:,} were counted"
            raise SourceError(problem, part.name, "The file is damaged, or it changed during the run.")

    def read_joined(
        self, table: SourceTable, parts: Sequence[Slice], columns: Sequence[str]
    ) -> pa.RecordBatch | None:
        numbers, contents = table.handle
        own = [numbers[part.name] for part in parts]
        if any(contents.rows[number] != part.rows for number, part in zip(own, parts, strict=True)):
            return None  # `read` says so
        return contents.read_joined(own, columns)

    def outline(self, table: SourceTable, part: Slice, column: str) -> Outline | None:
        numbers, contents = table.handle
        number = numbers[part.name]
        return contents.outline(number, column) if contents.rows[number] == part.rows else None

    def close(self) -> None:
        self._contents.clear()
        self._spill.close()
        for file in self._files[:1]:
            if close := getattr(file.outermost.filesystem, "close", None):  # a download's
                close()
        if self._archives:
            self._archives.close()
