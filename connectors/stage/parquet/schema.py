"""This gives each column the Parquet type that pyarrow would, so that files from either read as one table.

The numbers of fields and of enums are those of `parquet.thrift` in the format's specification.
"""

import base64
from collections.abc import Iterator

import pyarrow as pa

from ddbmigrate.connectors.stage.parquet.thrift import Byte, Fields
from ddbmigrate.mappings.design import Column, TableDesign
from ddbmigrate.mappings.types import DECIMAL_DIGITS, UUID, DdbType

BOOLEAN, INT32, INT64, FLOAT, DOUBLE, BYTE_ARRAY, FIXED_LEN_BYTE_ARRAY = 0, 1, 2, 4, 5, 6, 7
_REQUIRED, _OPTIONAL, _REPEATED = range(3)
_MILLISECONDS: Fields = {1: False, 2: {1: {}}}  # with no zone
_NANOSECONDS: Fields = {1: False, 2: {3: {}}}

# Each has its physical type, the converted type that old readers know, and its logical type.
_TYPES: dict[str, tuple[int, int | None, Fields | None]] = {
    "BOOL": (BOOLEAN, None, None),
    "CHAR": (INT32, 15, {10: {1: Byte(8), 2: True}}),
    "SHORT": (INT32, 16, {10: {1: Byte(16), 2: True}}),
    "INT": (INT32, None, None),
    "LONG": (INT64, None, None),
    **dict.fromkeys(("DATE", "MONTH"), (INT32, 6, {6: {}})),
    **dict.fromkeys(("TIME", "MINUTE", "SECOND"), (INT32, None, {7: _MILLISECONDS})),
    **dict.fromkeys(("TIMESTAMP", "DATETIME", "DATEHOUR"), (INT64, 9, {8: _MILLISECONDS})),
    "NANOTIME": (INT64, None, {7: _NANOSECONDS}),
    "NANOTIMESTAMP": (INT64, None, {8: _NANOSECONDS}),
    "FLOAT": (FLOAT, None, None),
    "DOUBLE": (DOUBLE, None, None),
    **dict.fromkeys(("SYMBOL", "STRING"), (BYTE_ARRAY, 0, {1: {}})),
    "BLOB": (BYTE_ARRAY, None, None),
    "UUID": (FIXED_LEN_BYTE_ARRAY, None, {14: {}}),
    **dict.fromkeys(("IPADDR", "INT128"), (FIXED_LEN_BYTE_ARRAY, None, None)),
    "DECIMAL32": (INT32, 5, None),
    "DECIMAL64": (INT64, 5, None),
    "DECIMAL128": (FIXED_LEN_BYTE_ARRAY, 5, None),
}


def physical_type(column_type: DdbType) -> int:
    return _TYPES[column_type.name][0]


def path_of(column: Column) -> list[str]:
    """Return the names that lead through the schema to a column's values."""
    return [column.name, "list", "element"] if column.type.is_array else [column.name]


def elements(design: TableDesign) -> Iterator[Fields]:
    """Yield the nodes of the schema, depth first."""
    yield {3: _REQUIRED, 4: "schema", 5: len(design.columns)}
    for column in design.columns:
        path, (physical, converted, logical) = path_of(column), _TYPES[column.type.name]
        if column.type.is_array:
            yield {3: _OPTIONAL, 4: path[0], 5: 1, 6: 3, 10: {3: {}}}
            yield {3: _REPEATED, 4: path[1], 5: 1}
        length = column.type.width if physical == FIXED_LEN_BYTE_ARRAY else None
        leaf: Fields = {1: physical, 2: length, 3: _OPTIONAL, 4: path[-1], 6: converted}
        if digits := DECIMAL_DIGITS.get(column.type.name):
            yield leaf | {7: column.type.scale, 8: digits, 10: {5: {1: column.type.scale, 2: digits}}}
        else:
            yield leaf | {10: logical}


def for_arrow(design: TableDesign) -> Fields:
    """Return the entry of a file's metadata from which Arrow takes dictionaries and the fields' metadata."""
    schema = pa.schema(
        field.with_type(pa.uuid()) if column.type == UUID else field
        for field, column in zip(design.arrow_schema, design.columns, strict=True)
    )
    return {1: "ARROW:schema", 2: base64.b64encode(schema.serialize())}
