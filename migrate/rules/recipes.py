"""Each column's settings become a recipe of checked steps, ordered so that inputs come first."""

import graphlib
import re
from collections.abc import Callable, Mapping
from functools import partial

import pyarrow as pa
from msgspec import Struct

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.source import SourceColumn, SourceTable
from ddbmigrate.mappings.buffers import Mask
from ddbmigrate.mappings.errors import UsageError, usage_errors_at
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.tables.arrow import rule_for
from ddbmigrate.mappings.types import DdbType
from ddbmigrate.planfile.merging import RIVAL_RULES
from ddbmigrate.rules import constants, dates, gathering, infinities, numbers, syntax, zones
from ddbmigrate.rules.cells import Cells, Start, Step, carried_flaws, decoded, is_text
from ddbmigrate.rules.dialect import plain_expression
from ddbmigrate.rules.expression import Expression, parse_checked
from ddbmigrate.rules.gaps import Gaps
from ddbmigrate.settings import ColumnSettings, Constant, Fill

# Proposed plans derive a partition column this way, so it runs without starting the SQL engine.
_DAY_OF = re.compile(r'(?i)\s*CAST\(\s*(?:(?P<bare>[^\W\d]\w*)|"(?P<quoted>[^"]+)")\s+AS\s+DATE\s*\)\s*')


class Recipe(Struct, frozen=True):
    """A recipe makes one column: `start` on the `operands`, then each step, then `finite`, then a fill."""

    column: SourceColumn
    operands: tuple[str, ...]  # the column's own name stands for its values in the source
    start: Start
    steps: tuple[Step, ...] = ()
    finite: Callable[[Cells], Cells] | None = None  # gives infinities their stated values
    filler: Callable[[pa.Array, Mask], pa.Array] | None = None
    gaps: Gaps | None = None

    @property
    def reads(self) -> tuple[str, ...]:
        return self.operands + (self.gaps.by if self.gaps else ())

    def before_fill(self, made: Mapping[str, Cells], rows: int) -> Cells:
        """Make the column from those that are `made`, with every rule but its fill."""
        values, flaws = self.start({name: made[name] for name in self.operands}, rows)
        for step in self.steps:
            values, more = step.run(values)
            flaws += more
        return self.finite(Cells(values, flaws)) if self.finite else Cells(values, flaws)

    def then(self, step: Step) -> "Recipe":
        rule = replace(rule_for(step.arrow_type), source=f"{self.column.rule.source} {step.label}")
        if step.target:
            rule = replace(rule, target=step.target, wider=(), shown_target="")
        column = SourceColumn(self.column.name, step.arrow_type, rule, comment=self.column.comment)
        return replace(self, column=column, steps=(*self.steps, step))


def write_recipes(table: SourceTable, ruled: Mapping[str, ColumnSettings]) -> dict[str, Recipe]:
    columns = {column.name: column for column in table.columns}
    known = list(columns | dict(ruled))
    operands: dict[str, tuple[str, ...]] = {}
    needs: dict[str, list[str]] = {}
    for name, given in ruled.items():
        with usage_errors_at(f"{table.name}.{name}"):
            _check_combination(given)
            others = [other for other in known if other != name]
            fill_by = given.fill.by if given.fill else ()
            for role, named in (("fill by", fill_by), ("gather", given.gather or ())):
                if unknown := [column for column in named if column not in others]:
                    raise unknown_name(f"column to {role}", unknown[0], others)
            operands[name] = tuple(dict.fromkeys(given.gather or ()))
            if given.expression is not None:
                operands[name] = _operands(given.expression, known if name in columns else others)
            needs[name] = [other for other in (*fill_by, *operands[name]) if other in ruled and other != name]
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        circle = " -> ".join(error.args[1])
        raise UsageError(f"columns are computed from each other: {circle}", table.name) from None
    recipes = {}
    for name in order:
        with usage_errors_at(f"{table.name}.{name}"):
            beginning = _beginning(name, ruled[name], operands[name], columns)
            recipes[name] = _with_steps(beginning, ruled[name], columns)
        columns[name] = recipes[name].column
    return recipes


def _check_combination(given: ColumnSettings) -> None:
    for rivals in RIVAL_RULES:
        present = [rule for rule in rivals if getattr(given, rule) is not None]
        if len(present) > 1:
            raise UsageError(f"{' and '.join(present)} cannot both apply to a column", remedy="Keep one.")
    fill = given.fill
    if fill and (fill.method == "value") != (fill.value is not None):
        raise UsageError("a fill has a value when its method is value, and only then")
    if fill and fill.method == "value" and fill.by:
        raise UsageError("a fill by value is the same in every group", remedy="Remove by.")


def _only_operand(operands: Mapping[str, Cells], rows: int) -> Cells:
    (cells,) = operands.values()
    return Cells(cells.values, carried_flaws([cells]))


def _operands(expression: str, known: list[str]) -> tuple[str, ...]:
    if day := _DAY_OF.fullmatch(expression):
        name = day["bare"] or day["quoted"]
        if name in known:
            return (name,)
    return tuple(syntax.column_names(parse_checked(plain_expression(expression), known)))


def _beginning(
    name: str, given: ColumnSettings, operands: tuple[str, ...], columns: Mapping[str, SourceColumn]
) -> Recipe:
    if given.value is not None:
        return _constant(name, given.value)
    if given.gather:
        target = DdbType.parse(given.type) if given.type else None
        column, start = gathering.gathered(name, [columns[part] for part in given.gather], target)
        return Recipe(column, operands, start)
    if given.expression is None:
        return Recipe(columns[name], (name,), _only_operand)
    read = [columns[operand] for operand in operands]
    if _DAY_OF.fullmatch(given.expression) and read and pa.types.is_timestamp(read[0].arrow_type):
        rule = replace(rule_for(pa.date32()), source=given.expression)
        steps = (Step("", pa.date32(), dates.day_of),)
        return Recipe(SourceColumn(name, pa.date32(), rule), operands, _only_operand, steps)
    tree = parse_checked(plain_expression(given.expression), operands)
    if tree["class"] == "COLUMN_REF" and len(tree["column_names"]) == 1:
        return Recipe(replace(read[0], name=name), operands, _only_operand)
    expression = Expression(tree, read)
    rule = replace(rule_for(expression.arrow_type), source=given.expression)
    column = SourceColumn(name, expression.arrow_type, rule)
    return Recipe(replace(column, may_be_symbol=is_text(column)), operands, expression.evaluate)


def _constant(name: str, value: Constant) -> Recipe:
    start = partial(constants.repeated, constants.single(value))
    arrow_type = start({}, 0).values.type
    rule = replace(rule_for(arrow_type), source="constant")
    column = SourceColumn(name, arrow_type, rule, False, isinstance(value, str), max_distinct=1)
    return Recipe(column, (), start)


def _with_steps(recipe: Recipe, given: ColumnSettings, columns: Mapping[str, SourceColumn]) -> Recipe:
    target = DdbType.parse(given.type) if given.type else None
    if given.format is not None:
        empty_is_null = given.empty_is_null or not recipe.column.nullable
        recipe = recipe.then(dates.format_step(recipe.column, given.format, empty_is_null))
    if given.integer is not None:
        recipe = recipe.then(numbers.integer_step(recipe.column, given.integer))
    if given.split is not None:
        recipe = recipe.then(numbers.split_step(recipe.column, given.split, target))
    if given.timezone is not None:
        recipe = recipe.then(zones.zone_step(recipe.column, given.timezone))
    if given.to_timezone is not None:
        is_epoch = (given.integer or "").startswith("epoch")
        recipe = recipe.then(zones.local_step(recipe.column, given.to_timezone, is_epoch))
    if given.fill:
        recipe = _with_fill(recipe, given.fill, target, columns)
    bounds = (given.negative_infinity, given.infinity)
    return recipe if bounds == (None, None) else _with_infinities(recipe, bounds)


def _with_infinities(recipe: Recipe, bounds: tuple[Constant | None, Constant | None]) -> Recipe:
    column = recipe.column
    number = infinities.number_for(column)
    if not (number or infinities.is_instant(column.arrow_type) or pa.types.is_floating(column.arrow_type)):
        raise UsageError(
            f"the column is {column.rule.source}, which has no infinity", remedy="Leave the rule out."
        )
    low, high = (None if value is None else constants.in_type_of(column, value, "stated") for value in bounds)
    column = replace(column, rule=replace(column.rule, source=f"{column.rule.source}, infinities replaced"))
    return replace(recipe, column=column, finite=partial(infinities.replaced, low, high, infinity=number))


def _with_fill(
    recipe: Recipe, fill: Fill, target: DdbType | None, columns: Mapping[str, SourceColumn]
) -> Recipe:
    if target and _fills_in_target_type(recipe.column, fill, target):
        recipe = recipe.then(numbers.retype_step(target))
    column = recipe.column
    plain = decoded(pa.nulls(0, column.arrow_type)).type
    if plain != column.arrow_type:
        column = replace(column, arrow_type=plain)
        recipe = replace(recipe, steps=(*recipe.steps, Step("", plain, _decoded)))
    if fill.value is None:
        gaps = Gaps(column, fill.method, [columns[key] for key in fill.by])
        recipe, bound = replace(recipe, gaps=gaps), column.max_distinct
    else:
        filler = partial(constants.filled, constants.in_type_of(column, fill.value))
        recipe, bound = replace(recipe, filler=filler), column.max_distinct and column.max_distinct + 1
    rule = replace(column.rule, source=f"{column.rule.source}, {fill.method} fill")
    return replace(recipe, column=replace(column, rule=rule, max_distinct=bound))


def _fills_in_target_type(column: SourceColumn, fill: Fill, target: DdbType) -> bool:
    """Tell whether a fill needs the column's new type first, as integers need DOUBLE to hold 1.5."""
    if fill.method in ("forward", "backward") or target.is_array:
        return False
    if is_text(column) or pa.types.is_null(column.arrow_type):
        return target.family not in ("text", "blob")
    return target.family in ("float", "decimal") and target.arrow != column.arrow_type


def _decoded(values: pa.Array) -> Cells:
    return Cells(decoded(values))
