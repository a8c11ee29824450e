"""Each table of a pass can stop alone, while the others go on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec import Struct

from ddbmigrate.jobs.consent import Consent
from ddbmigrate.journal.losses import Loss, fate_of
from ddbmigrate.mappings.errors import Interrupted, MigrateError
from ddbmigrate.pipeline.executor import log
from ddbmigrate.pipeline.findings import UndecidedError
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.results.scope import Scope
from ddbmigrate.results.sync import SyncedTable

Job = tuple[SyncedTable, TableRequest]


class SyncOptions(Struct, frozen=True):
    dry_run: bool
    settle: float
    reconcile: bool
    consent: Consent


class Pass(NamedTuple):
    source: str
    scope: Scope | None
    tables: list[SyncedTable]
    notes: list[str]
    left_out: list[str]  # those of the notes that name something not brought over


@contextmanager
def stopping_only(results: Sequence[SyncedTable]) -> Iterator[None]:
    """Record an error in the block for these tables, and let the pass go on."""
    try:
        yield
    except Interrupted:
        raise
    except MigrateError as error:
        log.error("%s", error)
        for result in results:
            result.error, result.exit_code = str(error), error.exit_code
            result.findings = [
                f for f in getattr(error, "findings", ()) if len(results) == 1 or f.table == result.name
            ]


def tell_losses(result: SyncedTable, losses: Sequence[Loss]) -> None:
    result.losses += losses
    if fate_of(losses) == "held":
        result.exit_code = UndecidedError.exit_code
