"""A scan picks files from a volume, and reads their rows in the columns that it declares."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.arrow_columns import source_column
from ddbmigrate.connectors.files import DataFile
from ddbmigrate.connectors.files.formats import delimited
from ddbmigrate.connectors.files.inference.decide import UNCLEAR_POINT
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import Context, Part
from ddbmigrate.connectors.files.recognition import formats_of
from ddbmigrate.connectors.files.source import FileSource
from ddbmigrate.connectors.source import BATCH_BYTES, WHOLE_ROW, Batch, Slice
from ddbmigrate.connectors.volumes.volume import Volume, data_files
from ddbmigrate.jobs.sql.scan_options import reader_options
from ddbmigrate.jobs.sql.statements import Scan
from ddbmigrate.jobs.sql.workspace import Workspace
from ddbmigrate.mappings.convert import can_convert, render
from ddbmigrate.mappings.design import Column
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.flaws import Flaw
from ddbmigrate.mappings.names import legal_name
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import FLOAT, DdbType
from ddbmigrate.mappings.units import listed
from ddbmigrate.pipeline.column_conversion import convert_column
from ddbmigrate.rules.cells import with_originals
from ddbmigrate.rules.zones import zone_step


def scanned_files(space: Workspace, scan: Scan) -> tuple[Volume, list[DataFile], list[str]]:
    """Return a scan's volume, those of its files that hold data, and notes on the other files."""
    context = Context(reader_options(scan))
    volume, files = space.picked(scan.pick)
    files = files if scan.pick.files else data_files(files)
    if archive := next((file for file in files if file.extension == "zip"), None):
        remedy = f"Unpack it before PUT, or use `ddbmigrate load {volume.address}/{archive.name}`."
        raise SourceError("a scan does not look inside zip archives", volume.url_of(archive.name), remedy)
    if not (files and (formats := formats_of(files, context, volume.url))):
        raise SourceError("no file is picked", volume.url, "LIST shows the volume's files.")
    return volume, list(formats), context.shown_notes()


def is_text(column_type: DdbType) -> bool:
    return column_type.family in ("text", "blob", "id")


def _is_read_as_text(column_type: DdbType) -> bool:
    """Tell whether inferring a type first could change a value: in a STRING, `1.50` is not `1.5`."""
    return is_text(column_type) or column_type == FLOAT


def name_key(name: str) -> str:
    """Return a key that is equal for all spellings of one column's name."""
    return legal_name(name).lower()


def convertible(values: pa.Array, column_type: DdbType) -> pa.Array:
    """Return the values, as text if they have no direct conversion, such as 20240102 to a DATE."""
    return values if can_convert(values.type, column_type) else render(values)


class _Field(Struct, frozen=True):
    name: str
    origin: str | None  # the reader's column
    declared: DdbType | None


class ScanReader:
    """This reads the rows of a scan's files.

    Opening it reads text files to their end, since their types are inferred from all their values.
    """

    def __init__(
        self,
        scan: Scan,
        files: Sequence[DataFile],
        address: str,
        wanted: Sequence[Column] = (),
        *,
        by_position: bool = False,
    ) -> None:
        """Open the files for rows that will fill the columns in `wanted`.

        With `by_position`, a CSV file's columns take those columns' names.
        """
        self._scan, self._address = scan, address
        self._zone = scan.options.get("timezone")
        self._files = _as_read(scan, files)
        wanted = scan.columns or wanted
        options = reader_options(scan)
        if scan.format == "CSV" and (scan.columns or by_position):
            options = replace(options, names=tuple(column.name for column in wanted))
        self._open(options, [column.name for column in wanted if _is_read_as_text(column.type)])
        self._fields = self._declared() if scan.columns else self._inferred(wanted)
        self.check_notation({name_key(column.name) for column in wanted if not is_text(column.type)})
        nothing = pa.record_batch({c.name: pa.nulls(0, c.arrow_type) for c in self._table.columns})
        self.schema = self._shaped(Batch(nothing)).data.schema

    def _open(self, options: Options, text: Collection[str]) -> None:
        files, keys = list(self._files.values()), set(map(name_key, text))
        with_text = replace(options, text=(*options.text, *text))
        self._source = FileSource(self._address, files, with_text, "t", as_one=True)
        self._table = self._source.table("t")
        self._slices = {part.name: part for part in self._table.slices}
        self.notes = list(self._table.notes)
        spelt = {name.casefold() for name in text}
        missed = [
            c.name for c in self._table.columns if name_key(c.name) in keys and c.name.casefold() not in spelt
        ]
        if missed:
            self._source.close()
            self._open(options, [*text, *missed])

    def check_notation(self, numbers: Collection[str]) -> None:
        """Refuse text such as 1.250 in these columns: it would convert cleanly, but may mean 1250."""
        notes = set(self._table.notes)
        for name in (column.name for column in self._table.columns if name_key(column.name) in numbers):
            if f"column {name} {UNCLEAR_POINT}" in notes:
                self.close()
                raise SourceError(
                    "its points may separate thousands or decimals, and no value settles it",
                    f"{listed(self.paths)}, column {name}",
                    "Give --option decimal=. or --option decimal=,",
                )

    def _declared(self) -> list[_Field]:
        origins = {name_key(column.name): column.name for column in self._table.columns}
        origins |= {column.name: column.name for column in self._table.columns}
        found = [
            _Field(c.name, origins.get(c.name) or origins.get(name_key(c.name)), c.type)
            for c in self._scan.columns
        ]
        if not any(field.origin for field in found):
            raise unknown_name("column", found[0].name, [c.name for c in self._table.columns], self._address)
        self.notes += [f"the files have no column {f.name}, so it is NULL" for f in found if not f.origin]
        return found

    def _inferred(self, wanted: Sequence[Column]) -> list[_Field]:
        """Return the files' own columns. With a time zone, times get a type, since text takes no zone."""
        times = {
            name_key(c.name): c.type for c in wanted if self._zone and pa.types.is_timestamp(c.type.arrow)
        }
        return [_Field(c.name, c.name, times.get(name_key(c.name))) for c in self._table.columns]

    def slice_of(self, path: str) -> Slice:
        return self._slices[self._files[path].name]

    @property
    def paths(self) -> list[str]:
        return list(self._files)

    def batches(self, path: str, start: int = 0, batch_bytes: int = BATCH_BYTES) -> Iterator[Batch]:
        origins = list(dict.fromkeys(field.origin for field in self._fields if field.origin))
        batches = self._source.read(self._table, self.slice_of(path), origins, start, batch_bytes)
        return map(self._shaped, batches)

    def _shaped(self, batch: Batch) -> Batch:
        cells = [self._cells(batch, field) for field in self._fields]
        names = [field.name for field in self._fields]
        flaws = dict(zip(names, (found for _, found in cells), strict=True))
        flaws[WHOLE_ROW] = list(batch.flaws.get(WHOLE_ROW, ()))
        return Batch(
            pa.record_batch([values for values, _ in cells], names), {k: v for k, v in flaws.items() if v}
        )

    def _cells(self, batch: Batch, field: _Field) -> tuple[pa.Array, list[Flaw]]:
        if field.origin is None:
            return pa.nulls(len(batch.data), field.declared and field.declared.arrow), []
        values, flaws = batch.data.column(field.origin), list(batch.flaws.get(field.origin, ()))
        has_zone = getattr(values.type, "tz", None)
        if self._scan.format == "CSV" and values.type == pa.string():
            values = _empty_as_null(values)
        if field.declared:
            given = convertible(values, field.declared)
            if self._zone and pa.types.is_timestamp(field.declared.arrow):
                _check_no_zones(given)
            values, flaws = convert_column(given, flaws, field.declared, False)
            flaws = list(with_originals(flaws, given))
        if self._zone and pa.types.is_timestamp(values.type) and not has_zone:
            values, more = zone_step(source_column(pa.field(field.name, values.type)), self._zone).run(values)
            flaws += more
        if getattr(values.type, "tz", None):
            values = values.view(pa.timestamp(values.type.unit))
        return values, flaws

    def close(self) -> None:
        self._source.close()


def _empty_as_null(text: pa.Array) -> pa.Array:
    is_empty = pc.equal(text, "")
    return pc.if_else(is_empty, None, text) if is_empty.true_count else text


def _check_no_zones(values: pa.Array) -> None:
    """Refuse text in which only some times name their zone, since no one rule suits them all.

    Type inference leaves such a column as text.
    """
    pattern = r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)\s*$"
    if values.type == pa.string() and pc.match_substring_regex(values, pattern).true_count:
        raise UsageError("only some of a column's times name their zone", remedy="Leave out timeZone.")


def headers_of(scan: Scan, files: Sequence[DataFile]) -> Mapping[str, list[str]]:
    """Return the names in each CSV file's first row, by path."""
    context = Context(reader_options(scan))
    found = {
        path: delimited.column_names(Part(file), context) for path, file in _as_read(scan, files).items()
    }
    return {path: names for path, names in found.items() if names}


def _as_read(scan: Scan, files: Sequence[DataFile]) -> dict[str, DataFile]:
    """Map each path to its file, adding `.zlib` where needed, since zlib has no signature to know it by."""
    suffix = ".zlib" if scan.options.get("compression", "").lower() == "zlib" else ""
    return {file.name: replace(file, name=file.name.removesuffix(suffix) + suffix) for file in files}
