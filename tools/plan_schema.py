"""Print a plan's JSON Schema, for editors: python -m tools.plan_schema > docs/plan.schema.json"""

import json
from typing import Any

import msgspec

from ddbmigrate.settings import PLAN_VERSION, PlanSettings

_MEANINGS = {
    "PlanSettings": {
        "source": "A path, pattern or address, or a list of shards. ${NAME} comes from the environment.",
        "target": "A dolphindb:// address, or a folder for a stage.",
        "version": "The version of the plan format.",
        "query": "A query whose result is the only table.",
        "exclude": "Patterns of tables, partitions and files to leave out.",
        "options": "Settings of the source's reader.",
        "defaults": "Settings for every table.",
        "tables": "Settings by table name or wildcard. Without it, every table is migrated.",
    },
    "TableSettings": {
        "name": "The table's name in the target.",
        "mode": "What to do with the target table.",
        "files": "Patterns that pick the table's files, such as {date}/{sym}.csv. Each field is a column.",
        "unpivot": "Turn a wide table into a narrow one.",
        "where": "A SQL condition that rows must meet.",
        "select": "The columns to keep, in order.",
        "columns": "Rules by source column name or pattern, or by a new name to add a column.",
        "columns_of_type": "Rules for all columns of a type, as the source names it or as it would arrive.",
        "accept": "Kinds of finding whose values may change.",
        "reject": "Kinds of finding whose rows are set aside.",
        "max_rejects": "The run stops once more rows than this are set aside.",
        "source_row": "Add a column with each row's place in the source.",
        "source_file": "Add a column with each row's file.",
        "database_suffix": "Put the table in a database of its own, with this suffix.",
        "engine": "The storage engine.",
        "partition": "The levels of partitioning. An empty list makes a dimension table.",
        "sort_columns": "The sortColumns of a TSDB or IOTDB table.",
        "sort_key_buckets": "The hash buckets for each sort key.",
        "keep_duplicates": "Which rows with equal sort columns the engine keeps.",
        "primary_key": "The primary key of a PKEY table.",
        "iotany": "The column to store as IOTANY.",
        "latest_key_cache": "Cache the latest row of each key.",
        "cursor": "For sync: a column that rises when a row is added or changed.",
        "overlap": "For sync: how far behind the cursor to read again, in seconds or its own numbers.",
        "binlog": "For sync: follow MySQL's binary log.",
        "mirror_deletions": "A sync removes the rows that the source loses.",
        "keep_deleted": "The target keeps the rows that the source loses.",
    },
    "ColumnSettings": {
        "name": "The column's name in the target.",
        "type": "A DolphinDB type, such as SYMBOL, DECIMAL64(4) or DOUBLE[].",
        "drop": "Leave the column out.",
        "value": "The same value in every row.",
        "expression": "A SQL expression over one row.",
        "gather": "Columns, or a pattern such as bid{1..10}, that become one array vector.",
        "format": "Read dates or times in this format, such as dd/MM/yyyy or %d/%m/%Y.",
        "integer": "Read whole numbers as dates (20240102), times (93000000) or epochs.",
        "timezone": "The zone that the times are in. They arrive as UTC, or in to_timezone.",
        "to_timezone": "The zone whose local times are stored.",
        "split": "Split text at this separator into an array vector.",
        "infinity": "The value that stands in for an infinite date, timestamp or float.",
        "negative_infinity": "The value that stands in for a negative infinity.",
        "fill": "How NULLs are filled.",
        "empty_is_null": "The text is never NULL, so empty text can become NULL with nothing lost.",
        "compression": "The column's compression in DolphinDB.",
        "accept": "Kinds of finding whose values may change in this column.",
        "reject": "Kinds of finding in this column whose rows are set aside.",
    },
    "Unpivot": {
        "keep": "The columns that stay as they are.",
        "names_to": "The new column for the names of the others.",
        "values_to": "The new column for their values.",
    },
    "Fill": {
        "method": "A value, the value before, the value after, or the line between the two.",
        "value": "The value, for the method value.",
        "by": "Fill within groups of rows that agree in these columns.",
    },
    "LevelSettings": {
        "kind": "The partition type.",
        "column": "The column, by its name in the target.",
        "type": "The scheme's type, such as DATEHOUR, DATE or MONTH over a timestamp, or YEAR for a RANGE.",
        "bounds": "The boundaries of RANGE partitions.",
        "lists": "The values of each LIST partition.",
        "buckets": "The number of HASH partitions.",
    },
}


def json_schema() -> dict[str, Any]:
    generated = msgspec.json.decode(msgspec.json.encode(msgspec.json.schema(PlanSettings)))  # no tuples
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **generated}
    definitions = schema["$defs"]
    for name, meanings in _MEANINGS.items():
        for key, described in definitions[name]["properties"].items():
            described["description"] = meanings[key]
    # As in `read_plan`, an entry may be empty, and an option is text however it is written.
    for name in ("TableSettings", "ColumnSettings"):
        definitions[name]["type"] = ["object", "null"]
    for name, key in (("TableSettings", "files"), ("ColumnSettings", "gather"), ("Unpivot", "keep")):
        described = definitions[name]["properties"][key]  # one value is the usual way to write these
        described.pop("anyOf", None)
        described |= {"type": ["string", "array", "null"], "items": {"type": "string"}}
    plan = definitions["PlanSettings"]["properties"]
    for key, constraint in (
        (
            "options",
            {"type": ["object", "null"], "additionalProperties": {"not": {"type": ["object", "array"]}}},
        ),
        ("version", {"enum": [PLAN_VERSION, None]}),
    ):
        plan[key] = {**constraint, "description": plan[key]["description"]}
    return schema


if __name__ == "__main__":
    print(json.dumps(json_schema(), indent=2))
