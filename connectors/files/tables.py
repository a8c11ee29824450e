"""From a list of files to named tables."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from ddbmigrate.connectors.files.data_file import DataFile
from ddbmigrate.connectors.files.formats.catalogue import BY_NAME
from ddbmigrate.connectors.files.grouping import (
    Earlier,
    Group,
    Loaded,
    by_columns,
    by_format,
    with_loaded_name,
)
from ddbmigrate.connectors.files.naming import named
from ddbmigrate.connectors.files.patterns import PathPattern, Value
from ddbmigrate.connectors.files.pieces import Context, Part
from ddbmigrate.connectors.files.recognition import formats_of
from ddbmigrate.connectors.lakes.recognition import check_holds_no_lake
from ddbmigrate.connectors.source import Recorded
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import listed

Matches = dict[DataFile, dict[str, Value]]  # with the fields of each file's path


class Naming(Struct, frozen=True):
    """What is known of a source's tables before its files are looked at."""

    folder: str  # the name of a table that all the files make
    as_one: bool
    earlier: Earlier = {}
    planned: Mapping[str, Sequence[str]] = {}  # each with its patterns, if any
    unreadable: Sequence[DataFile] = ()  # archives that could not be listed, and may hold any table's files
    recorded: Mapping[str, Recorded] = {}


def tables_of(files: Sequence[DataFile], naming: Naming, context: Context, where: str) -> dict[str, Group]:
    """Return the tables by name: those that patterns pick, then those that the other files make."""
    options = context.options
    check_holds_no_lake((file.name for file in files), where)
    if any(file.other_name for file in files):
        known = {name for names in naming.earlier.values() for name in names}
        files = [replace(f, name=f.other_name or "") if f.other_name in known else f for f in files]
    loaded = Loaded(naming.earlier, naming.recorded)
    picked = {t: _matches(files, own, where, naming, t) for t, own in naming.planned.items() if own}
    taken = {file for matches in picked.values() for file in matches}
    rest = [file for file in files if file not in taken]
    if picked and len(picked) == len(naming.planned):
        others: Matches = {}
    else:
        others = (
            _matches(rest, [options.path], where, naming) if options.path else {file: {} for file in rest}
        )
    for file in rest:
        if file not in others:
            context.leave_out("as matching no pattern", file.name)
    wanted = [file for file in files if file in taken or file in others]
    kinds = formats_of(wanted, context, where, named=set(wanted) if options.path else taken)

    tables: dict[str, Group] = {}
    for table, matches in picked.items():
        own = {file: kinds[file] for file in matches if file in kinds}
        if not matches and naming.unreadable:  # it waits for the archive that may hold its first file
            tables[table] = Group(BY_NAME["csv"], parts=[Part(naming.unreadable[0])])
        # The other sheets of its files are tables whose names begin with its own.
        family = [t for t in loaded.files if t == table or (t.startswith(f"{table}_") and t not in picked)]
        as_one = replace(context, options=replace(options, group=None))
        for group in _of_one_format(by_format(own, as_one, loaded.only(family), table), table):
            tables["_".join(filter(None, (table, group.label)))] = replace(group, fields=matches)
    loaded = loaded.only(table for table in loaded.files if table not in picked)
    groups = by_format(
        {file: kinds[file] for file in others if file in kinds}, context, loaded, naming.folder
    )
    if naming.as_one:
        groups = _of_one_format(groups, where)
    if naming.as_one or options.group:
        groups = [with_loaded_name(group, loaded.files, options.group == "file") for group in groups]
    else:
        groups = [own for group in groups for own in by_columns(group, options, loaded.files, naming.folder)]
    spoken_of = [g.parts[0].file.stem for g in groups] if options.group else naming.planned
    for name, group in named(groups, naming.folder, spoken_of).items():
        tables[f"{name}_{group.kind.name}" if name in tables else name] = replace(group, fields=others)
    if not tables:
        raise SourceError("there is no table in it", where, "Check the export that made it.")
    for group in tables.values():
        group.parts[:] = [Part(part.file, part.section, group.parts) for part in group.parts]
    return tables


def _matches(
    files: Sequence[DataFile], texts: Sequence[str], where: str, naming: Naming, table: str = ""
) -> Matches:
    """Return the files that match. None need do so for a table whose files have all been cleared away."""
    found: Matches = {}
    patterns = list(map(PathPattern, texts))
    for file in files:
        for pattern in patterns:
            if (fields := pattern.fields_of(file)) is not None:
                found[file] = fields
                break
    loaded = set(naming.earlier.get(table, ()))
    if not (found or naming.unreadable or (loaded and loaded.isdisjoint(file.name for file in files))):
        remedy = f"A pattern matches the end of a path, such as {listed([file.name for file in files[:3]])}."
        raise UsageError(f"no file matches {' or '.join(texts)}", where, remedy)
    return found


def left_out_of(table: str, group: Group, files: Sequence[DataFile], naming: Naming) -> list[str]:
    """Name the files that a table was loaded from, and that exist but match none of its patterns."""
    unused = set(naming.earlier.get(table, ())).difference(group.numbers)
    return [file.name for file in files if file.name in unused and file not in group.fields] if unused else []


def _of_one_format(groups: list[Group], where: str) -> list[Group]:
    if len({group.kind for group in groups}) > 1:
        remedy = "Pick the files of one format, or give --option format=NAME."
        raise UsageError("files of different formats cannot make one table", where, remedy)
    return groups
