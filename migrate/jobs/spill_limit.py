"""This keeps a database's rows on disk within `--spill-limit`, by marking the tables that are too large."""

import shutil
from collections.abc import Sequence

from ddbmigrate.connectors.source import Summarising
from ddbmigrate.jobs.table_load import TableLoad
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.units import bytes_text
from ddbmigrate.pipeline.copies import NoRoom
from ddbmigrate.pipeline.executor import Allowance
from ddbmigrate.pipeline.inputs import SliceRange
from ddbmigrate.planning.request import TableRequest
from ddbmigrate.session import Session

COPIES = 2  # a table that is kept whole is on disk twice: as it was read, and sorted by scope
_LEAST_SHARE = 0.05  # of the limit, for views and queries, however much the tables take


class SpillRoom:
    """This shares out the limit among one command's tables. Those that do not fit are streamed."""

    def __init__(self, session: Session, requests: Sequence[TableRequest]) -> None:
        """Mark the tables by their estimated sizes. Smaller ones come first, and are checked whole."""
        self._executor, room, marked = session.executor, session.spill_limit // COPIES, {}
        for request in sorted(requests, key=_size):
            if _size(request) > room:
                marked[request] = _streamed(request)
            else:
                room -= _size(request)
        self.requests = [marked.get(request, request) for request in requests]
        self._room = Allowance(max(room, int(session.spill_limit * _LEAST_SHARE)))

    def fit(self, request: TableRequest) -> TableRequest:
        """Copy a prepared request's rows whose size only reading tells, or mark it if they do not fit."""
        unsized = (r for r in request.ranges if not r.slice.size and isinstance(r.input.source, Summarising))
        try:
            for whole in unsized:
                self._executor.retrying(self._copy, whole)
        except NoRoom:
            return _streamed(request)
        return request

    def _copy(self, whole: SliceRange) -> None:
        if copies := whole.input.copies:
            source = replace(whole.input, copies=replace(copies, room=self._room))
            next(source.source_batches(whole.slice, source.fetched_columns, self._executor), None)


def check_room(session: Session, load: TableLoad, needed: int, problem: str) -> None:
    """Stop if the rows that must be compared do not fit the room that they may take.

    Unless the user has set a limit, that is half of the free disk: there is no other way to compare them.
    """
    room = session.spill_limit
    if "spill_limit" not in session.options:
        folder = next(each for each in load.journal.folder.parents if each.exists())
        free = min(shutil.disk_usage(each).free for each in (folder, session.executor.scratch))
        room = max(room, free // 2)
    if needed > room:
        written = "Only the other slices were written" if load.request.has_streamed else "Nothing was written"
        raise UsageError(
            f"{problem}. Comparing them takes {bytes_text(needed)}, and the limit is {bytes_text(room)}",
            f"table {load.name}",
            f"{written}. If the disk has room, give --spill-limit {needed * 11 // 10**7 + 1}MB.",
        )


def sampling(request: TableRequest) -> TableRequest:
    """Let a sample settle a streamed table's plan, unless the user has set part of it or expects flaws."""
    asked = request.settings
    is_open = not (asked.columns or asked.partition or asked.accept or asked.reject)
    return replace(request, may_start_again=True) if request.is_streamed and is_open else request


def _size(request: TableRequest) -> int:
    live = (each for each in request.inputs if isinstance(each.source, Summarising))
    return sum(part.size for each in live for part in each.table.slices)


def _streamed(request: TableRequest) -> TableRequest:
    return request.with_inputs(lambda each: replace(each, is_streamed=True, copies=None))
