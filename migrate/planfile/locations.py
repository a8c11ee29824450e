"""A mistake that only the data reveals is given its line in the plan file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.settings import PlanSettings


class PlanFile(NamedTuple):
    path: Path
    settings: PlanSettings

    def place_of(self, keys: Sequence[str]) -> str:
        from ddbmigrate.planfile.document import Document

        return Document(self.path).place_of_key(keys)


@contextmanager
def errors_in_plan(plan: PlanFile | None, table: str) -> Iterator[None]:
    """Put the line of the table's entry, or of the column that it names, before a `UsageError`'s place."""
    try:
        yield
    except UsageError as error:
        if plan is None:
            raise
        entries = plan.settings.tables or {}
        matches = (name for name in entries if fnmatchcase(table, name))
        entry = table if table in entries else next(matches, None)
        keys = ["tables", entry] if entry else ["defaults"]
        told = f"{error.where} {error.problem}"
        named = [name for name in (entries[entry].rules if entry else ()) if _mentions(told, name)]
        place = plan.place_of([*keys, "columns", named[0]] if named else keys)
        where = f"{place}: {error.where}" if error.where else place
        raise UsageError(error.problem, where, error.remedy) from None


def _mentions(text: str, name: str) -> bool:
    return repr(name) in text or f"column {name}" in text or f".{name} " in text
