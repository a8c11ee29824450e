"""This record is an entry of a table's history, in the results of `sync` and `verify`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PastRun:
    """This is a run that changed a table or stopped. One day's passes of a sync are listed as one."""

    command: str
    started: str
    ended: str | None  # None if it was killed, or still runs
    version: str
    passes: int
    written: int | None  # None where it stopped before it could count
    removed: int | None
    error: str | None
