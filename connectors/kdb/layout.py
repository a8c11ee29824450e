"""What a path is, and where its partitions, tables and sym files lie. Opens no column."""

import os
import shlex
from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.kdb import qtypes as q
from ddbmigrate.connectors.kdb.partitions import PARTITION_TYPES, looks_like_years, parse_partition
from ddbmigrate.connectors.kdb.signatures import (
    FILES_TO_SNIFF,
    RESEMBLES_PARTITION,
    SERIALIZED,
    has_signature,
)
from ddbmigrate.connectors.kdb.storage import File, entries
from ddbmigrate.connectors.kdb.tplog.files import is_log
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.records import replace

_TABLE_STARTS = (b"\xff\x01\x62", b"\xff\x01\x63", b"\xff\x01\x7f")  # a table, a dictionary, a sorted one
SYMBOL_LIST = "a list of symbols"
_FUNCTION_TYPES = range(100, 113)


Faults = list[tuple[str, SourceError]]


class Partition(Struct, frozen=True):
    name: str
    value: int
    folders: tuple[str, ...]  # one for each segment that holds it


class Layout(Struct, frozen=True):
    root: str  # where tables that are not partitioned lie
    domain_folders: tuple[str, ...]
    column: str | None = None  # the virtual one
    partitions: tuple[Partition, ...] = ()
    segments: Mapping[str, str] = {}  # each one's line in par.txt, by its folder
    only: str | None = None  # where the path names one table
    has_root_tables: bool = True
    faults: tuple[tuple[str, SourceError], ...] = ()  # what must not be passed over unasked, by its name

    @property
    def passed_over(self) -> list[str]:
        return [error.where or "" for _, error in self.faults]

    def segment_of(self, table_path: str) -> str | None:
        """Return the line of par.txt under which a partition's table lies."""
        return self.segments.get(os.path.dirname(os.path.dirname(table_path)))


def is_table(path: str) -> bool:
    """Also true for what may be a damaged table, so that it gets an error and is not passed over."""
    if os.path.isdir(path):
        if os.path.lexists(f"{path}/.d") or not os.access(path, os.R_OK | os.X_OK):
            return True
        files = [entry.path for entry in entries(path)[:FILES_TO_SNIFF] if has_signature(entry.path)]
        return any(_is_column(file) for file in files)
    try:
        head = File(path).head(4)
    except SourceError:
        return has_signature(path) or not os.access(path, os.R_OK)
    return head.startswith(_TABLE_STARTS) or (len(head) > 1 and _TABLE_STARTS[1].startswith(head))


def kind_of_file(path: str) -> str | None:
    """Say what a kdb+ file is that is plainly no table."""
    if not has_signature(path) or is_table(path):
        return None
    head = File(path).head(len(SERIALIZED) + 1)
    if not head.startswith(SERIALIZED):
        return "a single column or list"
    if is_log(path):
        return "a tickerplant log"
    if head[-1] == q.SYMBOL:
        return SYMBOL_LIST
    return "a function" if head[-1] in _FUNCTION_TYPES else "a single value" if head[-1] > 127 else "a list"


def _is_column(path: str) -> bool:
    try:
        return File(path).head(len(SERIALIZED)) != SERIALIZED
    except SourceError:
        return True


def holds_tables(folder: str) -> bool:
    return any(is_table(entry.path) for entry in entries(folder))


def _segments(root: str, remapping: str | None, faults: Faults) -> dict[str, str]:
    listing = f"{root}/par.txt"
    moves = [move.split("=", 1) for move in remapping.split(",")] if remapping else []
    if any(len(move) != 2 for move in moves):
        raise UsageError("the option segments is malformed", remedy="Write it as segments=OLD=NEW,OLD=NEW.")
    file = File(listing)
    text = os.fsdecode(file.read(0, file.size).tobytes())
    lines = list(filter(None, map(str.strip, text.splitlines())))
    folders = {}
    for written in lines:
        line = written
        for old, new in moves:
            if f"{line}/".startswith(f"{old.rstrip('/')}/"):
                line = new + line[len(old.rstrip("/")) :]
                break
        folder = os.path.join(root, line)
        if not os.path.isdir(folder):
            remedy = f"If it has moved, say where with --option segments={line}=FOLDER."
            faults.append(
                (written, SourceError(f"the segment {line!r} is not a folder here", listing, remedy))
            )
            continue
        folders[os.path.realpath(folder)] = written.rstrip("/") or written
    if not lines or len(folders) + len(faults) < len(lines):
        raise SourceError("it lists no segment, or one twice", listing, "List each segment's folder once.")
    return folders


def _misnamed(folder: str, why: str) -> tuple[str, SourceError]:
    name = os.path.basename(folder)
    return name, SourceError(
        f"this folder holds tables, but {why}, so its rows would be missed",
        folder,
        f"Leave it out with --exclude {shlex.quote(name)}, or name it alone as the source.",
    )


def _partition_column(kind: str, names: list[str], override: str | None, where: str) -> str:
    if override is None:
        return "year" if kind == "int" and looks_like_years(names) else kind
    if override not in PARTITION_TYPES:
        raise unknown_name("partition type", override, PARTITION_TYPES)
    if override != kind and (override, kind) != ("year", "int"):
        raise UsageError(f"the partitions are by {kind}, not by {override}", where, "Leave that option out.")
    return override


def _find_partitions(
    segments: list[str], override: str | None, faults: Faults
) -> tuple[str | None, tuple[Partition, ...]]:
    found = []
    for segment in segments:
        for entry in entries(segment):
            parsed = parse_partition(entry.name)
            if parsed and entry.is_symlink() and not os.path.exists(entry.path):
                error = SourceError(
                    "this partition is a broken link", entry.path, "Mount or restore its disk."
                )
                faults.append((entry.name, error))
            if not entry.is_dir() or (
                not (parsed and parsed[0] == "date") and os.path.lexists(f"{entry.path}/.d")
            ):
                continue
            if parsed:
                found.append((*parsed, entry))
            elif RESEMBLES_PARTITION.fullmatch(entry.name) and holds_tables(entry.path):
                faults.append(_misnamed(entry.path, "its name is not a date, month, year or whole number"))
    if len({kind for kind, _, _ in found}) > 1:
        found = [item for item in found if holds_tables(item[2].path)]
    if not found:
        return None, ()
    usual = Counter(kind for kind, _, _ in found).most_common(1)[0][0]
    by_value: dict[int, list[os.DirEntry[str]]] = {}
    for kind, value, entry in found:
        if kind != usual:
            faults.append(_misnamed(entry.path, f"the other partitions are by {usual}"))
        else:
            by_value.setdefault(value, []).append(entry)
    partitions = tuple(
        Partition(folders[0].name, value, tuple(folder.path for folder in folders))
        for value, folders in sorted(by_value.items())
    )
    names = [partition.name for partition in partitions]
    return _partition_column(usual, names, override, segments[0]), partitions


def _domain_folders(root: str, chosen: str | None) -> tuple[str, ...]:
    """Another database's sym file would give wrong symbols, so look above only from inside a database."""
    if chosen is not None:
        if not os.path.isdir(chosen):
            raise UsageError(
                "no such folder", chosen, "The option sym names the folder that holds the sym file."
            )
        return (chosen,)
    above, name = os.path.split(root)
    is_inside = RESEMBLES_PARTITION.fullmatch(name) or os.path.isfile(f"{above}/par.txt")
    return (root, above) if is_inside else (root,)


def _folder_of_tables(folder: str, options: Mapping[str, str]) -> Layout:
    """Return the layout of a folder with no partitions.

    It is one itself if its name says so and it has no sym file.
    """
    root, name = os.path.split(folder)
    parsed = parse_partition(name)
    if not parsed or os.path.exists(f"{folder}/sym"):
        return Layout(folder, _domain_folders(folder, options.get("sym")))
    siblings = [entry.name for entry in entries(root) if parse_partition(entry.name)]
    column = _partition_column(parsed[0], siblings, options.get("partition"), folder)
    partitions = (Partition(name, parsed[1], (folder,)),)
    return Layout(root, _domain_folders(root, options.get("sym")), column, partitions, has_root_tables=False)


def find_layout(path: str, options: Mapping[str, str]) -> Layout:
    segmented = os.path.isfile(f"{path}/par.txt")
    if not os.path.isdir(path) or os.path.lexists(f"{path}/.d") or _lost_its_listing(path):
        folder, name = os.path.split(path)
        return replace(_folder_of_tables(folder, options), only=name)
    faults: Faults = []
    segments = _segments(path, options.get("segments"), faults) if segmented else {}
    column, partitions = _find_partitions(
        list(segments) if segmented else [path], options.get("partition"), faults
    )
    if segmented and os.path.realpath(path) not in segments:
        for partition in _find_partitions([path], None, faults)[1]:
            if holds_tables(partition.folders[0]):
                faults.append(_misnamed(partition.folders[0], "par.txt does not list its segment"))
    if not partitions and not segmented:
        return replace(_folder_of_tables(path, options), faults=tuple(faults))
    return Layout(
        path, _domain_folders(path, options.get("sym")), column, partitions, segments, faults=tuple(faults)
    )


def _lost_its_listing(folder: str) -> bool:
    """Column files and nothing that makes a database: a splayed table copied without its hidden `.d`."""
    return not any(entry.is_dir() or is_table(entry.path) for entry in entries(folder)) and is_table(folder)
