"""Small tables for the tests of rules and filters."""

import msgspec
import pyarrow as pa

from ddbmigrate.connectors.source import Batch, SourceColumn, SourceTable
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.tables.arrow import rule_for
from ddbmigrate.mappings.type_rule import TypeRule
from ddbmigrate.mappings.types import CHAR, MONTH, STRING, UUID
from ddbmigrate.rules import Rules
from ddbmigrate.settings import TableSettings

# Columns with these names are described as kdb+ describes them.
KDB_RULES = {
    "note": TypeRule("string", STRING),
    "side": TypeRule("char", CHAR, is_character=True),
    "month": TypeRule("month", MONTH),
    "guid": TypeRule("guid", UUID),
}


def columns_of(data):
    plain = [SourceColumn(field.name, field.type, rule_for(field.type)) for field in data.schema]
    return tuple(replace(column, rule=KDB_RULES.get(column.name, column.rule)) for column in plain)


def rules_for(data, **columns):
    table = SourceTable("t", "test", columns_of(data), (), True)
    return Rules(table, msgspec.convert({"columns": columns}, TableSettings))


def result(rules, data, name, flaws=None):
    """One column after the rules, and its flaws as {row: (kind, original)}."""
    batch = Batch(data.select(rules.inputs([name])), flaws or {})
    return unpack(rules, rules.apply(batch, [name], "all", 0), name)


def unpack(rules, batch, name):
    values = batch.data.column(name)
    values.validate(full=True)
    assert values.type == next(column.arrow_type for column in rules.columns if column.name == name)
    found = {
        int(row): (flaw.kind, flaw.originals and flaw.originals[place].as_py())
        for flaw in batch.flaws.get(name, ())
        for place, row in enumerate(flaw.rows)
    }
    return values, found


def ruled(values, **settings):
    data = pa.record_batch({"x": values})
    return result(rules_for(data, x=settings), data, "x")


def texts(values):
    return values.cast(pa.string()).to_pylist()


def instants(*spelt, unit="ns"):
    return pa.array(spelt, pa.string()).cast(pa.timestamp(unit))
