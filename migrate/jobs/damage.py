"""A command that only looks goes on past what cannot be read, and lists it."""

from collections.abc import Callable
from typing import TypeVar

from ddbmigrate.connectors.source import Damage, Slice, Source, SourceTable
from ddbmigrate.jobs.chosen_tables import choose_tables
from ddbmigrate.jobs.describing import described_or_noted
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.session import Session

Result = TypeVar("Result")


def past_damage(session: Session, job: Callable[[], Result]) -> Result:
    """Run a job that reads every row. If damage stops it, find all damaged slices and run it without them."""
    try:
        return job()
    except SourceError:
        if not _find_damage(session):
            raise
    return job()


def _find_damage(session: Session) -> bool:
    """Read every slice and note its damage. Tell whether some are damaged and others are not."""
    slices = [
        (source, table, each)
        for chosen in choose_tables(session)
        for source, table in described_or_noted(session, chosen)
        for each in table.slices
    ]

    def damage_in(part: tuple[Source, SourceTable, Slice]) -> Damage | None:
        source, table, each = part
        try:
            for _ in source.read(table, each, [column.name for column in table.columns]):
                session.executor.pause(0)
        except SourceError as error:
            return Damage.of(error, table.name, each.name)
        return None

    found = list(filter(None, session.executor.map_retrying(damage_in, slices if slices[1:] else [])))
    session.damage.extend(found)
    return 0 < len(found) < len(slices)
