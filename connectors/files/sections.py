"""This says which table each sheet of a workbook, or dataset of an HDF5 file, belongs to.

Both are called sections. A table's label is the name of the section that it takes from each of its files.
The label is empty for a table that was made of files with one section each, whatever those are called.
"""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct

from ddbmigrate.connectors.files.data_file import DataFile
from ddbmigrate.connectors.files.formats.catalogue import BY_EXTENSION, Format
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.paths import numbered_series, unwrapped, without_dates
from ddbmigrate.connectors.files.pieces import Part
from ddbmigrate.connectors.source import Recorded
from ddbmigrate.mappings.errors import StateError

UNREADABLE = ""  # the only section of a file that cannot be opened
_LABEL = "/"  # the key of a table's label among its marks; the other keys are names of files
_CHOOSING_OPTIONS = ("sheet", "dataset")


def marks_of(label: str, parts: Iterable[Part]) -> dict[str, str]:
    """Return what a later run must know to give a table the same sections."""
    return {_LABEL: label} | {part.file.name: part.section for part in parts if part.section and not label}


class _Table(Struct, eq=False):
    """This is a table that an earlier run loaded."""

    name: str
    files: set[str]
    label: str | None  # None where it had one that no record or file shows any more
    sections: dict[str, str] = {}  # by file, where it has no label


class Sections:
    """This labels the sections of the files of one format, so that each stays in the table that has it."""

    def __init__(
        self,
        kind: Format,
        found: Mapping[DataFile, Sequence[str]],
        options: Options,
        earlier: Mapping[str, Collection[str]],
        recorded: Mapping[str, Recorded],
        folder: str,
    ) -> None:
        self._kind, self._folder = kind, folder
        self._found = {file.name: sections for file, sections in found.items()}
        self._is_chosen = any(getattr(options, name) for name in _CHOOSING_OPTIONS if name in kind.options)
        self._tables = self._earlier_tables(earlier, recorded)
        self._by_file: dict[str, list[_Table]] = {}
        self._by_series: dict[str, dict[_Table, None]] = {}
        for table in self._tables:
            for name in table.files:
                self._by_file.setdefault(name, []).append(table)
                self._by_series.setdefault(numbered_series(name), {})[table] = None
        self._gone: dict[str, list[str]] = {}
        for name in self._by_file.keys() - self._found.keys():
            self._gone.setdefault(_last_name(name), []).append(name)
        self._known = {table: {s.casefold() for s in table.sections.values()} for table in self._tables}
        self._among_several = {
            (numbered_series(name), section)
            for name, sections in self._found.items()
            for section in (sections if len(sections) > 1 else ())
        }

    def _earlier_tables(
        self, earlier: Mapping[str, Collection[str]], recorded: Mapping[str, Recorded]
    ) -> list[_Table]:
        tables, unmarked = [], []
        for name, files in earlier.items():
            record = recorded.get(name, Recorded())
            was_chosen = any(
                each in record.options for each in _CHOOSING_OPTIONS if each in self._kind.options
            )
            if was_chosen == self._is_chosen and any(map(self._is_of_this_format, files)):
                marks = dict(record.marks)
                tables.append(table := _Table(name, set(files), marks.pop(_LABEL, ""), marks))
                unmarked += [] if record.marks or was_chosen else [table]
        for table in unmarked:
            shares_a_file = any(o is not table and not o.files.isdisjoint(table.files) for o in unmarked)
            if shares_a_file or not self._is_named_after_files(table):
                table.label = self._label_in(table.name)
        for table in (table for table in tables if table.label == ""):
            for name in (name for name in table.files if name not in table.sections):
                sections = self._found.get(name, ())
                if table.name in sections or (len(sections) == 1 and sections != [UNREADABLE]):
                    table.sections[name] = table.name if table.name in sections else sections[0]
        return tables

    def _is_of_this_format(self, name: str) -> bool:
        extension = posixpath.splitext(unwrapped(name))[1][1:].lower()
        return name in self._found or BY_EXTENSION.get(extension) is self._kind

    def _is_named_after_files(self, table: _Table) -> bool:
        """Tell whether a table, whose record has no marks, has a name that its folder or files could give."""
        stem = re.sub(rf"(_{self._kind.name})?(_\d+)?$", "", table.name, count=1)
        paths = (spelling for name in table.files for spelling in (name, without_dates(name)))
        start = re.compile(rf"(?<![^\W\d_]){re.escape(stem)}")
        return self._folder in (stem, table.name) or any(map(start.search, paths))

    def _label_in(self, table: str) -> str | None:
        """Return the section that a table was named after."""
        sections = {section for own in self._found.values() for section in own if section}
        ending = rf"(_{self._kind.name})?(_\d+)?$"
        named = (s for s in sections if re.search(f"(^|_){re.escape(s.replace('/', '_'))}{ending}", table))
        return max(named, key=len, default=None)

    def tables_labelled(self, label: str) -> list[str]:
        return [table.name for table in self._tables if table.label == label]

    @property
    def table_names(self) -> list[str]:
        return [table.name for table in self._tables]

    def _former_name(self, name: str) -> str:
        gone = () if name in self._by_file else self._gone.get(_last_name(name), ())
        return next(iter(gone)) if len(gone) == 1 else name

    def labels(self, file: DataFile) -> dict[str, str]:
        """Map the label of each table that the file feeds to the section that it gives that table."""
        sections, former = self._found[file.name], self._former_name(file.name)
        if self._is_chosen or not sections:
            return {"": sections[0]} if sections else {}
        holders = self._by_file.get(former, [])
        related = [*holders, *self._by_series.get(numbered_series(file.name), ())]
        if sections == [UNREADABLE]:  # each of its tables must hear of it, and not take it for gone
            labels = [table.label for table in holders or related if table.label is not None]
            return dict.fromkeys(labels or [""], UNREADABLE)

        left, found = list(sections), dict[str, str]()

        def take(label: str | None, fitting: Sequence[str]) -> None:
            if label is not None and label not in found and len(fitting) == 1:
                found[label] = fitting[0]
                left.remove(fitting[0])

        def called(name: str | None) -> list[str]:
            return [name] if name in left else [s for s in left if name and s.casefold() == name.casefold()]

        is_alone = len(sections) == 1
        for table in holders:
            take(table.label, called(table.label or table.sections.get(former)))
        # A file with one section looks first among tables of such files, and one with several last.
        for table in sorted(related or self._tables, key=lambda table: bool(table.label) == is_alone):
            if table.label:
                take(table.label, called(table.label))
            elif not (table in holders and former in table.sections):
                take(table.label, [s for s in left if s.casefold() in self._known[table]])
        unlabelled = [table for table in related if table.label == ""]
        if is_alone and left:
            is_one_of_several = (numbered_series(file.name), left[0]) in self._among_several
            if all(table.label == "" for table in holders) and (unlabelled or not is_one_of_several):
                take("", left[:])
        for table in (table for table in unlabelled if table not in holders):
            undated = set(map(without_dates, self._known[table]))
            take("", [section for section in left if without_dates(section.casefold()) in undated])
        found |= {section: section for section in left}
        return dict(sorted(found.items(), key=lambda item: sections.index(item[1])))

    def deserted(self, file: DataFile) -> list[str]:
        """Name the tables that were loaded from a section which this file no longer has."""
        labels = self.labels(file)
        return [t.name for t in self._by_file.get(self._former_name(file.name), ()) if t.label not in labels]


def _last_name(path: str) -> str:
    return posixpath.basename(unwrapped(path))


def may_be_renamed(name: str, part: Part, earlier: str) -> StateError:
    """Return the error for a new table whose section may be the one that another table was loaded from."""
    new, old = shlex.quote(name), shlex.quote(earlier)
    return StateError(
        f"{part.section} in {part.file.name} has no table yet, and may be what {earlier} was loaded from",
        f"table {name}",
        f"If it is, run `ddbmigrate sync` once with --table {new} --as {old}, which checks that by the rows."
        f"\nIf it holds other rows, run the command once with --table {new}, which gives it a table.",
    )
