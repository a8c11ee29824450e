"""Tables from files that know their types, read in place."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from ddbmigrate.connectors.arrow_columns import common_type, plain_type
from ddbmigrate.connectors.files.columns import drift_notes, folder_values, picked, table_names_of
from ddbmigrate.connectors.files.contents import Contents, column_for
from ddbmigrate.connectors.files.data_file import changed_meanwhile, check_unchanged, is_packed, reading
from ddbmigrate.connectors.files.decoded_blocks import DecodedBlocks
from ddbmigrate.connectors.files.formats.catalogue import Format
from ddbmigrate.connectors.files.inference.decide import decide_all
from ddbmigrate.connectors.files.inference.numbers import POINT
from ddbmigrate.connectors.files.inference.profile import Profiler
from ddbmigrate.connectors.files.options import Options
from ddbmigrate.connectors.files.pieces import Part, TypedFile, rows_of
from ddbmigrate.connectors.files.scanning import look_at_each
from ddbmigrate.connectors.source import Batch, Expectation, Expected, SourceColumn
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.names import unique_names
from ddbmigrate.mappings.records import replace


def typed_table(parts: Sequence[Part], kind: Format, options: Options, expected: Expected) -> Contents:
    def describe(part: Part) -> TypedFile:
        with reading(part.file), kind.reader.open_typed(part, options) as opened:
            seams = (0,) if is_packed(part.file) else opened.seams
            return replace(opened, seams=seams, batches=lambda *_: iter(()))  # it is opened again to be read

    files = look_at_each(describe, parts)
    headers = [unique_names(file.schema.names) for file in files]
    names = table_names_of(headers)
    positions = [{names[name]: position for position, name in enumerate(header)} for header in headers]
    constants = _folder_columns(parts, set(names.values()), options)
    wanted = picked([*dict.fromkeys(names.values()), *constants], options.columns, parts[0].file.name)
    if not wanted:
        raise SourceError("there are no columns", parts[0].file.name, "Check the export that made it.")
    columns, notes = {}, []
    for name in wanted:
        if name in constants:
            columns[name] = column_for(pa.field(name, constants[name].type), is_bounded=False)
            continue
        having = [
            (file, file.schema.field(at[name]))
            for file, at in zip(files, positions, strict=True)
            if name in at
        ]
        columns[name], note = _merged_column(name, having, len(having) < len(files))
        if _means_otherwise(columns[name], expected.get(name.casefold())):
            columns[name] = column_for(pa.field(name, pa.string()), is_bounded=False)
        notes += [note] if note else []
    by_file = [(part.file.name, at) for part, at in zip(parts, positions, strict=True)]
    notes += drift_notes((name for name in wanted if name not in constants), by_file)
    ranges = [options.rows_within(file.rows) for file in files]
    blocks = DecodedBlocks()

    def read(number: int, asked: Sequence[str], start: int, step: int) -> Iterator[Batch]:
        part, at, rows = parts[number], positions[number], ranges[number][start:]
        present = [name for name in asked if name in at]
        with reading(part.file), kind.reader.open_typed(part, options) as opened:
            if (opened.rows, opened.schema) != (files[number].rows, files[number].schema):
                raise changed_meanwhile(part.file)
            batches = blocks.batches(
                part.file.name, opened, [at[name] for name in present] or [0], rows.start, step
            )
            for batch in rows_of(batches, 0, len(rows)) if rows else ():
                check_unchanged(part.file)
                found, count = dict(zip(present, batch.data.columns, strict=False)), len(batch.data)
                found |= {
                    name: pa.repeat(constants[name][number], count) for name in asked if name in constants
                }
                arrays = [_as_type(found.get(name), count, columns[name], part) for name in asked]
                flaws = {names[name]: flaws for name, flaws in batch.flaws.items() if names[name] in asked}
                yield Batch(pa.record_batch(arrays, list(asked)), flaws)

    sizes = [file.size * len(rows) // max(file.rows, 1) for file, rows in zip(files, ranges, strict=True)]
    seams = [_seams_within(file.seams, rows) for file, rows in zip(files, ranges, strict=True)]
    return Contents(
        list(columns.values()),
        list(map(len, ranges)),
        sizes,
        notes,
        read,
        lambda n: [*positions[n], *constants],
        seams,
        reader_bytes=max(file.reader_bytes for file in files),
    )


def _means_otherwise(column: SourceColumn, expected: Expectation | None) -> bool:
    """Tell whether times come where there were numbers, or the reverse. As text, each is then a finding."""
    is_time = pa.types.is_temporal(column.arrow_type) and not pa.types.is_duration(column.arrow_type)
    return (
        is_time
        if expected in ("number", "decimal")
        else expected == "date" and pa.types.is_integer(column.arrow_type)
    )


def _seams_within(seams: tuple[int, ...] | None, rows: range) -> tuple[int, ...] | None:
    return seams and (0, *(seam - rows.start for seam in seams if seam in rows[1:]))


def _folder_columns(parts: Sequence[Part], taken: set[str], options: Options) -> dict[str, pa.Array]:
    """Return one value for each part."""
    values, columns = [folder_values(part.file) for part in parts], {}
    for name in dict.fromkeys(name for pairs in values for name in pairs if name not in taken):
        text = pa.array([pairs.get(name) for pairs in values], pa.string())
        profile, _ = Profiler(options, frozenset([name.casefold()])).read(pa.field(name, text.type), text)
        columns[name] = decide_all({name: profile}, options, POINT, parts[0].file.name)[name].finish(
            text, options
        )
    return columns


def _merged_column(
    name: str, having: list[tuple[TypedFile, pa.Field]], is_lacking: bool
) -> tuple[SourceColumn, str]:
    types = {field.type for _, field in having}
    arrow_type = common_type(types) or pa.string()
    nullable = is_lacking or any(field.nullable for _, field in having)
    field = pa.field(name, arrow_type, nullable, having[0][1].metadata)
    is_bounded = len(types) == 1 and all(own.name in file.bounded for file, own in having)
    column = column_for(field, is_bounded)
    differing = sorted({str(plain_type(kind)) for kind in types if kind != pa.null()})
    return column, f"column {name} is {' or '.join(differing)}, read as {arrow_type}" * (len(differing) > 1)


def _as_type(values: pa.Array | None, count: int, column: SourceColumn, part: Part) -> pa.Array:
    if values is None:
        return pa.nulls(count, column.arrow_type)
    if values.type == column.arrow_type:
        return values
    try:
        return render(values) if column.arrow_type == pa.string() else values.cast(column.arrow_type)
    except pa.ArrowException as error:
        raise SourceError(
            f"a value does not fit {column.arrow_type}, which the other files need: {error}",
            f"{part.file.name}, column {column.name}",
            "Load the files as separate tables with --option group=file.",
        ) from None
