"""What the commands' results have in common."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from ddbmigrate.mappings.design import Key, TableDesign
from ddbmigrate.mappings.errors import MigrateError
from ddbmigrate.mappings.partitions import scope_text
from ddbmigrate.options import Options
from ddbmigrate.pipeline.table_plan import key_order, scope_at, scope_level


@dataclass(frozen=True)
class Partition:
    name: str
    rows: int
    size: int  # uncompressed bytes, from the table's mean row


@dataclass(frozen=True)
class Partitions:
    """Rows by the level that a table is written by, in order. A `unit` lets a reader find the gaps."""

    unit: Literal["day", "month"] | None
    filled: list[Partition]


def partitions_of(design: TableDesign, rows: Mapping[Key | None, int], row_bytes: float) -> Partitions:
    level = design.levels[scope_level(design)] if design.levels else None
    units: dict[str, Literal["day", "month"]] = {"DATE": "day", "MONTH": "month"}
    return Partitions(
        units.get(level.type.name) if level and level.kind == "VALUE" else None,
        [
            Partition(scope_text(design, scope_at(design, key)), rows[key], round(rows[key] * row_bytes))
            for key in sorted(rows, key=key_order)
            if rows[key]
        ],
    )


def to_plain(value: Any) -> Any:
    """A result as JSON's types. Fields that start with `_` are left out, and `exit_code` is put in."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value) if not field.name.startswith("_")]
        if hasattr(value, "exit_code"):
            names.append("exit_code")
        return {name: to_plain(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    return [to_plain(item) for item in value] if isinstance(value, list | tuple) else value


def write_report_if_asked(options: Options, outcome: Any) -> None:
    if path := options.get("report"):
        from ddbmigrate.report import write_report

        write_report(outcome, path)


@contextmanager
def reporting_failure(options: Options) -> Iterator[None]:
    """A report that was asked for is tried before a long run, and never left as an earlier run wrote it."""
    if path := options.get("report"):
        from ddbmigrate.report import clear_report

        clear_report(path)
    try:
        yield
    except MigrateError as error:
        write_report_if_asked(options, error)
        raise
