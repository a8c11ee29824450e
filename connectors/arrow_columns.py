"""Columns of the sources that already speak Arrow: Parquet files, DataFrames and Arrow tables."""

import pyarrow as pa

from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.convert import can_convert
from ddbmigrate.mappings.design import TYPE_METADATA_KEY
from ddbmigrate.mappings.errors import UsageError, usage_errors_at
from ddbmigrate.mappings.tables.arrow import rule_for
from ddbmigrate.mappings.type_rule import TypeRule
from ddbmigrate.mappings.types import DdbType

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def source_column(field: pa.Field) -> SourceColumn:
    """Describe a field. Its metadata `dolphindb.type`, if any, pins the target type."""
    pinned = (field.metadata or {}).get(TYPE_METADATA_KEY)
    rule = rule_for(field.type) if pinned is None else _pinned_rule(field, pinned.decode(errors="replace"))
    may_be_symbol = pinned is None and field.type in _TEXT_TYPES
    return SourceColumn(field.name, field.type, rule, field.nullable, may_be_symbol)


def _pinned_rule(field: pa.Field, spelling: str) -> TypeRule:
    where = f"metadata {TYPE_METADATA_KEY.decode()} of column {field.name}"
    with usage_errors_at(where):
        target = DdbType.parse(spelling)
    if not can_convert(field.type, target):
        raise UsageError(f"{field.type} values cannot become {target}", where, "Change or remove it.")
    return TypeRule(str(field.type), target, note="set by the column's metadata")


def plain_type(arrow_type: pa.DataType) -> pa.DataType:
    return arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type


def common_type(types: set[pa.DataType]) -> pa.DataType | None:
    """Return the type that holds values of all these, if there is one."""
    if len(types) == 1:
        return next(iter(types))
    types = set(map(plain_type, types))
    if any(map(pa.types.is_floating, types)) and any(map(pa.types.is_decimal, types)):
        return None  # Arrow would round the decimals without a word
    try:
        return (
            pa.unify_schemas([pa.schema([("", t)]) for t in types], promote_options="permissive")
            .field(0)
            .type
        )
    except pa.ArrowException:
        return None
