"""A reader that infers types is told what the plan and the table already take each column to be."""

import re
from collections.abc import Iterable

import pyarrow as pa

from ddbmigrate.connectors.source import Expectation, Expected, Inferring
from ddbmigrate.mappings.errors import StateError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import DdbType
from ddbmigrate.mappings.units import listed
from ddbmigrate.pipeline.executor import Executor
from ddbmigrate.pipeline.inputs import Input
from ddbmigrate.planfile.merging import adds_column
from ddbmigrate.planning.columns import target_names
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.settings import TableSettings

_FAMILIES: dict[str, Expectation] = {"text": "text", "blob": "text", "instant": "date", "clock": "date"}
_FAMILIES |= {"integer": "number", "float": "number", "decimal": "number"}
_PLACES_OF_A_DOUBLE = 9  # a decimal with more must get the digits as they are written
_TREATS_AS_NUMBER = re.compile(r"(?<![-.\d])\d{8}\b|[%/]")
_WORKS_ON_DIGITS = re.compile(r"(?i)\b\d|'|::|\bAS\s+(?!DATE\b)")
_NO_VALUES = str(pa.null())


def words_in(text: str | None) -> list[str]:
    """Return whatever could name a column in a filter or an expression."""
    return [quoted or bare for quoted, bare in re.findall(r'"([^"]+)"|([^\W\d]\w*)', text or "")]


def _of_type(column_type: DdbType) -> Expectation | None:
    if column_type.is_array:
        return None
    is_fine = column_type.family == "decimal" and column_type.arrow.scale > _PLACES_OF_A_DOUBLE
    return "decimal" if is_fine else _FAMILIES.get(column_type.family)


def expected_by(plans: Iterable[TableSettings]) -> Expected:
    """Return what settings say of columns. `20240115` stays a number wherever they work on it as one."""
    expected: dict[str, Expectation] = {}
    for settings in plans:
        rules = settings.rules
        texts = [rule.expression for rule in rules.values() if _WORKS_ON_DIGITS.search(rule.expression or "")]
        texts += [settings.where] if _TREATS_AS_NUMBER.search(settings.where or "") else []
        expected |= {word: "digits" for text in texts for word in words_in(text)}
        for level in settings.partition or ():
            if any(isinstance(bound, int) for bound in (*(level.bounds or ()), *sum(level.lists or (), ()))):
                expected[level.column] = "digits"
        for name, rule in rules.items():
            if rule.format or rule.split:
                expected[name] = "text"
            elif rule.integer or (rule.fill and str(rule.fill.value).isdecimal()):
                expected[name] = "digits"
            elif rule.type and not (rule.expression or rule.gather or rule.timezone or rule.to_timezone):
                family = _of_type(DdbType.parse(rule.type))
                if family in ("text", "decimal"):
                    expected[name] = family
                elif family:  # a type that the user gives may turn a time into a count
                    expected[name] = "digits" if family == "number" else expected.get(name, "days")
    return expected


def read_as_before(executor: Executor, request: TableRequest) -> TableRequest:
    """Read each column of a table that exists as its earlier values were read.

    In a new file `1.50` would pass for the number 1.5, and a day among numbers for a count of days.
    """
    if not (request.fixed and any(isinstance(source.source, Inferring) for source in request.inputs)):
        return request
    expected = _expected_by_table(request)

    def described_again(source: Input) -> Input:
        if not (isinstance(source.source, Inferring) and source.source.expect(source.table.name, expected)):
            return source
        table = executor.retrying(source.source.table, source.table.name, source.wanted)
        listed = {each.name for each in source.table.slices}
        slices = tuple(each for each in table.slices if each.name in listed)
        return replace(source, table=replace(table, slices=slices))

    request = request.with_inputs(described_again).with_settings(request.settings)
    return replace(request, ranges=request.all_ranges())


def _expected_by_table(request: TableRequest) -> Expected:
    assert request.fixed is not None
    types = request.fixed.types
    before = request.earlier.source_types if request.earlier else {}
    expected: dict[str, Expectation] = {}
    names = {name: rule.name or name for name, rule in request.earlier_rules.items()} | target_names(request)
    for source, name in names.items():
        rule = request.settings.rule_for(source)
        if name not in types or rule.integer or rule.format or rule.split or rule.gather or rule.expression:
            continue
        family, was = _of_type(types[name]), before.get(source, "")
        if was == _NO_VALUES and family == "text" and not rule.type:
            _check_still_without_type(request, source, name)
        elif family == "text" or (family and not rule.type and not _was_read_otherwise(was, family)):
            expected[source] = family
    return expected


def _was_read_otherwise(source_type: str, family: Expectation) -> bool:
    """Tell whether an earlier run was told to store times as counts, or counts as times."""
    return source_type.startswith(("int", "double") if family == "date" else ("date", "time", "bool"))


def _check_still_without_type(request: TableRequest, source: str, name: str) -> None:
    """Refuse a column that was made as text before it had a value, and whose first values are not text."""
    for column in request.columns().get(source, ()):
        if column.rule.target.family not in ("text", "blob"):
            raise StateError(
                f"column {name} was made as text while it had no values, and is now {column.rule.target}",
                f"table {request.name}",
                f"Run `ddbmigrate widen TARGET --table {request.name} --type {name}={column.rule.target}`, "
                f"or keep it as text with --type {source}=STRING.",
            )


def is_without_types(request: TableRequest) -> bool:
    """Tell whether a folder's files have only headers so far, so that nothing says what the columns are."""
    return (
        all(each.is_many_files and not any(s.rows for s in each.table.slices) for each in request.inputs)
        and all(pa.types.is_null(c.arrow_type) for variants in request.columns().values() for c in variants)
        and request.mode == "create"
        and not any(rule.type for rule in request.settings.rules.values())
    )


def awaiting_values(request: TableRequest) -> TableRequest:
    """Leave out the columns that have no value yet, where more files will come and can add them.

    One that has no name either, as a separator at the end of each line makes, is left out of any table.
    """
    may_grow = request.may_add_columns or not request.fixed
    if not (may_grow and all(isinstance(source.source, Inferring) for source in request.inputs)):
        return request
    expects_more = request.is_syncing or request.earlier or any(each.is_many_files for each in request.inputs)
    settings, columns = request.settings, request.columns()
    nameless = {name for position, name in enumerate(columns) if name == f"f{position}"}
    has_header = len(nameless) < len(columns)
    made = request.fixed.types if request.fixed else {}
    placed = {*(settings.select or ()), *(settings.sort_columns or ()), *(settings.primary_key or ())}
    placed |= {level.column for level in settings.partition or ()}
    awaited = tuple(
        source
        for source, name in target_names(request).items()
        if all(pa.types.is_null(column.arrow_type) for column in columns[source])
        and (expects_more or (has_header and source in nameless))
        and not (name in made or {source, name} & placed)
        and not ((rule := settings.rule_for(source)).type or adds_column(rule))
    )
    if not awaited or len(awaited) == len(request.chosen_columns()):
        return request
    note = (
        f"no value yet in {listed(awaited)}: such a column is made when it gets one, or at once with --type"
    )
    return replace(request, awaited=awaited).noting(note)
