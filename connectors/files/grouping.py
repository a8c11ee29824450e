"""Which files are data, and which of them make one table."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.files.data_file import DataFile, reading
from ddbmigrate.connectors.files.formats.catalogue import BY_EXTENSION, BY_NAME, FORMATS, Format, by_content
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import ROW_ID, Context, Part
from ddbmigrate.connectors.files.scanning import look_at_each
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.names import unique_names
from ddbmigrate.mappings.units import listed

_PROSE = re.compile(r"(?i)readme|licen[cs]e|changelog|notice|copying")
_MEMO_EXTENSIONS = ("dbt", "fpt")


@dataclass
class Group:
    kind: Format
    section: str = ""  # set where the files have several sheets or datasets
    parts: list[Part] = field(default_factory=list)
    columns: frozenset[str] = frozenset()

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {part.file.name: number for number, part in enumerate(self.parts)}


def formats_of(files: Sequence[DataFile], context: Context, where: str) -> dict[DataFile, Format]:
    """The files to read. Every other one gets a note."""
    name = context.options.format or ("binary" if context.options.layout else None)
    if name is not None and name not in BY_NAME:
        raise unknown_name("format", name, BY_NAME, where)
    alone, found = len(files) == 1, {}
    for file in files:
        if "_delta_log/" in file.name:
            problem = "this is a Delta table, whose folder also holds rows that were deleted or replaced"
            raise SourceError(problem, where, "Export its current version as plain Parquet.")
        if not alone and file.extension in _MEMO_EXTENSIONS:
            continue
        if not alone and (_PROSE.fullmatch(file.stem) or "/." in f"/{file.name}"):
            context.note("left out as hidden or not data; give its own path to load it", file)
        elif not alone and not file.size:
            context.note("left out as empty", file)
        elif kind := BY_NAME.get(name or "") or BY_EXTENSION.get(file.extension) or by_content(file, alone):
            found[file] = kind
        else:
            context.note("left out as in no known format; --option format=NAME reads it", file)
    if not found:
        seen = f", among {listed([file.name for file in files])}" if files else ""
        remedy = (
            f"Check the address, or give --option format=NAME: {', '.join(kind.name for kind in FORMATS)}."
        )
        raise SourceError(f"no data file was found{seen}", where, remedy)
    _check_options_apply(context.options, set(found.values()), where)
    return found


def _check_options_apply(options: Options, kinds: set[Format], where: str) -> None:
    usable = {name for kind in kinds for name in kind.options}
    for name in (name for kind in FORMATS for name in kind.options if name not in usable):
        if getattr(options, name) != getattr(Options, name):
            problem = f"the option {name} does not apply to {listed(sorted(k.name for k in kinds))} files"
            raise UsageError(problem, where, "Leave it out, or name the format with --option format=NAME.")


def _sections(file: DataFile, kind: Format, context: Context, alone: bool) -> list[str]:
    if not hasattr(kind.reader, "sections"):
        return [""]
    try:
        sections = kind.reader.sections(file, context)
    except SourceError:
        if alone:
            raise
        return [""]  # its table raises this again, and the others can still be listed
    if not sections:
        context.note("left out as holding no table", file)
    return sections


def _first_columns(part: Part, kind: Format, context: Context) -> frozenset[str]:
    """Empty for a file that is blank or damaged."""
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


def _series(file: DataFile) -> str:
    """The same for files whose names differ only in their numbers."""
    return re.sub(r"\d+", "", posixpath.join(posixpath.dirname(file.name), file.stem)).casefold()


def _belongs(part: Part, columns: frozenset[str], group: Group) -> bool:
    shared = len(columns & group.columns)
    if 2 * shared >= len(columns | group.columns):
        return True
    return shared > 0 and _series(part.file) == _series(group.parts[0].file)


def _by_columns(whole: Group, options: Options) -> Iterator[Group]:
    context, groups = Context(options), list[Group]()
    found = look_at_each(lambda part: _first_columns(part, whole.kind, context), whole.parts)
    unknown = []
    for part, columns in zip(whole.parts, found, strict=True):
        if not columns:
            unknown.append(part)
            continue
        group = next((group for group in groups if _belongs(part, columns, group)), None)
        if group is None:
            groups.append(group := Group(whole.kind, whole.section, columns=columns))
        group.parts.append(part)
    if len(groups) < 2:
        yield whole
        return
    for part in unknown:
        alike = next((group for group in groups if _series(group.parts[0].file) == _series(part.file)), None)
        if alike is None:
            groups.append(alike := Group(whole.kind, whole.section))
        alike.parts.append(part)
    order = {part: position for position, part in enumerate(whole.parts)}
    for group in groups:
        group.parts.sort(key=order.__getitem__)
        yield group


def _name(group: Group, folder: str) -> str:
    files = [part.file for part in group.parts]
    if len(files) == 1:
        return files[0].stem
    top = posixpath.commonpath([posixpath.dirname(file.name) for file in files]).partition("/")[0]
    prefix = re.sub(r"[\W\d_]+$", "", os.path.commonprefix([file.stem for file in files]))  # noqa: RUF071
    return (top if re.fullmatch(r"[^\W\d][^=]*", top) else prefix) or f"{folder}_{group.kind.name}"


def tables_of(kinds: dict[DataFile, Format], context: Context, folder: str, as_one: bool) -> dict[str, Group]:
    """By name. Files of one format are one table where they share at least half of their columns."""
    options, wholes = context.options, dict[tuple[Format, str, DataFile | None], Group]()
    for file, kind in kinds.items():
        sections = _sections(file, kind, context, alone=len(kinds) == 1)
        for section in sections:
            label = section if len(sections) > 1 else ""
            key = (kind, label, file if options.group == "file" else None)
            wholes.setdefault(key, Group(kind, label)).parts.append(Part(file, section))
    groups: list[Group] = []
    for whole in wholes.values():
        groups += [whole] if as_one or len(whole.parts) == 1 else _by_columns(whole, options)
    for group in groups:
        group.parts[:] = [Part(part.file, part.section, group.parts) for part in group.parts]
    same_files = len({tuple(part.file for part in group.parts) for group in groups}) == 1
    names = []
    for group in groups:
        section = group.section.replace("/", "_")
        if same_files:
            names.append(section or folder)
        else:
            names.append("_".join(filter(None, (_name(group, folder), section))))
    repeated = Counter(names)
    names = [
        f"{n}_{group.kind.name}" if repeated[n] > 1 else n for n, group in zip(names, groups, strict=True)
    ]
    return dict(zip(unique_names(names), groups, strict=True))
