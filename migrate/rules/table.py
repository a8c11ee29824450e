"""One table's column rules are applied to its batches here."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from ddbmigrate.connectors.access import unknown_name
from ddbmigrate.connectors.source import WHOLE_ROW, Batch, SourceTable
from ddbmigrate.planfile.merging import adds_column
from ddbmigrate.rules import infinities
from ddbmigrate.rules.cells import Cells, flawed_rows
from ddbmigrate.settings import VALUE_RULES, TableSettings

if TYPE_CHECKING:
    from ddbmigrate.rules.gaps import Unfilled
    from ddbmigrate.rules.recipes import Recipe

Batches = Callable[[Sequence[str]], Iterable[tuple[str, int, Batch]]]

_ROW_BITS = 40  # a row's place in the table is its slice's number, then its row in the slice


class Rules:
    """These are one table's rules, which are checked when the object is made.

    `columns` lists the source's columns after the rules, followed by the added ones.
    """

    def __init__(self, table: SourceTable, settings: TableSettings) -> None:
        columns = {column.name: column for column in table.columns}
        self._any_input = list(columns)[:1]
        self._recipes: dict[str, Recipe] = {}  # each after those that it reads
        self._slice_numbers: dict[str, int] = {}
        ruled = {}
        for name, given in settings.rules.items():
            if name not in columns and not adds_column(given):
                raise unknown_name("column", name, columns, table.name)
            if any(getattr(given, rule) is not None for rule in VALUE_RULES):
                ruled[name] = given
        if ruled:
            from ddbmigrate.rules.recipes import write_recipes

            self._recipes = write_recipes(table, ruled)
        self.columns = tuple((columns | {name: self._recipes[name].column for name in ruled}).values())
        self.has_recipes = bool(self._recipes)
        self.needs_preparing = any(recipe.gaps for recipe in self._recipes.values())

    def inputs(self, wanted: Sequence[str]) -> list[str]:
        """Return the source columns to read for these: at least one, so that rows can be counted."""
        recipes = self._needed(wanted)
        names = [*wanted, *(name for recipe in recipes.values() for name in recipe.reads)]
        own = [name for name, recipe in recipes.items() if name in recipe.operands]
        needed = (name for name in names if name not in recipes or name in own)
        return list(dict.fromkeys(needed)) or self._any_input

    def prepare(self, batches: Batches, scratch: Path) -> None:
        """Work out the fills that look at other rows, with one pass over the table for each."""
        for name, recipe in self._recipes.items():
            if recipe.gaps:
                recipe.gaps.prepare(self._unfilled(batches, name, recipe.gaps.by), scratch)

    def apply(self, batch: Batch, wanted: Sequence[str], slice_name: str, start: int) -> Batch:
        """Return the wanted columns after the rules, for a batch that begins at row `start` of its slice."""
        if not self._recipes and batch.data.schema.names == list(wanted):
            return batch
        made = self._make(batch, wanted, self._place(slice_name, start))
        flaws = {name: made[name].flaws for name in wanted if made[name].flaws}
        if WHOLE_ROW in batch.flaws:
            flaws[WHOLE_ROW] = tuple(batch.flaws[WHOLE_ROW])
        if not wanted:
            return Batch(batch.data.select([]), flaws)
        return Batch(pa.record_batch([made[name].values for name in wanted], list(wanted)), flaws)

    def _place(self, slice_name: str, start: int) -> int:
        if not self.needs_preparing:
            return 0
        # A slice that `prepare` did not see has no fills, so any unused number serves.
        return (self._slice_numbers.get(slice_name, len(self._slice_numbers)) << _ROW_BITS) + start

    def _needed(self, wanted: Sequence[str]) -> dict[str, "Recipe"]:
        names = set(wanted)
        for name, recipe in reversed(self._recipes.items()):
            if name in names:
                names.update(recipe.reads)
        return {name: recipe for name, recipe in self._recipes.items() if name in names}

    def _unfilled(self, batches: Batches, name: str, by: Sequence[str]) -> Iterator["Unfilled"]:
        wanted = [name, *by]
        for slice_name, start, batch in batches(self.inputs(wanted)):
            self._slice_numbers.setdefault(slice_name, len(self._slice_numbers))
            place, rows = self._place(slice_name, start), len(batch.data)
            made = self._make(batch, wanted, place, unfilled=name)
            made = {key: infinities.as_values(made[key]) for key in wanted}
            unplaced = [*batch.flaws.get(WHOLE_ROW, ()), *(flaw for key in by for flaw in made[key].flaws)]
            groups = [made[key].values for key in by]
            values, flaws = made[name]
            yield place, values, groups, flawed_rows(flaws, rows), flawed_rows(unplaced, rows)

    def _make(
        self, batch: Batch, wanted: Sequence[str], place: int, unfilled: str | None = None
    ) -> dict[str, Cells]:
        data = batch.data
        made = {
            name: Cells(data.column(name), tuple(batch.flaws.get(name, ()))) for name in data.schema.names
        }
        for name, recipe in self._needed(wanted).items():
            cells = recipe.before_fill(made, len(data))
            if recipe.filler is not None:
                unusable = flawed_rows([*cells.flaws, *batch.flaws.get(WHOLE_ROW, ())], len(data))
                cells = Cells(recipe.filler(cells.values, unusable), cells.flaws)
            elif recipe.gaps and name != unfilled:
                cells = infinities.as_flaws(recipe.gaps.fill(cells, place))
            made[name] = cells
        return made
