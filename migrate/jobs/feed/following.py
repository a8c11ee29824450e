"""This opens a feed with its inbox, and then runs it or shows what a run would do."""

import math
import threading
from contextlib import closing
from hashlib import sha256

from ddbmigrate.connectors.streams import open_feed
from ddbmigrate.connectors.streams.feed import Feed, Listening
from ddbmigrate.connectors.streams.inbox import Inbox, copy_inbox
from ddbmigrate.jobs.feed.planning import asked_settings, for_feed
from ddbmigrate.jobs.feed.runner import BATCH_BYTES, FeedRunner, Limits
from ddbmigrate.jobs.feed.table import FeedTable
from ddbmigrate.journal.rejects_file import rejects_path
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.units import counted
from ddbmigrate.results.sync import SyncedTable
from ddbmigrate.session import Session

_MOST_IN_A_CHUNK = 1_000


def follow_feed(session: Session, *, follow: bool, dry_run: bool, stop: threading.Event) -> list[SyncedTable]:
    """Write a feed's waiting messages, and with `follow` go on until `stop` or an interrupt."""
    if len(session.origins) > 1:
        raise UsageError(
            "a sync follows one feed", remedy="Run one for each address, with a table of its own."
        )
    feed = open_feed(str(session.origins[0]), session.access)
    limits, settings = Limits.of(session.access.options), asked_settings(session, feed)
    result = SyncedTable(settings.name or feed.name, "feed")
    # A wrong target is told before a broker starts keeping messages for it.
    session.executor.retrying(session.target.describe, "", result.name)
    if not dry_run:
        session.claim([result.name])
        session.journal.check()
    journal = session.table_journal(result.name)
    name = f"{journal.folder.name}-{sha256(feed.address.encode()).hexdigest()[:8]}.sqlite"
    path = session.state_folder / "inbox" / name
    if dry_run:
        path = copy_inbox(path, session.executor.scratch)
    chunk = math.ceil(min(limits.batch_messages, _MOST_IN_A_CHUNK))
    with closing(Inbox(path, int(limits.inbox_mb * 2**20), chunk)) as inbox:
        # The folder's last two names are the server and the database, whoever the user is.
        place = (*session.target.state_folder.parts[-2:], session.target.location("", journal.name))
        identity = " ".join([feed.address, *place])
        listening = Listening(inbox, "sample" if dry_run else "follow" if follow else "collect", identity)
        if dry_run:
            _dry_run(for_feed(session, feed, session.executor), feed, listening, limits, result)
        else:
            before = journal.written().total()
            FeedRunner(session, feed, listening, limits, result).run(stop)
            result.written = journal.written().total() - before
    result.notes = [*listening.notes, *session.journal.notes]
    if result.rejected and not dry_run:
        result.notes.append(f"the rows that were set aside are in {rejects_path(journal)}")
        result.exit_code = 5
    return [result]


def _dry_run(session: Session, feed: Feed, listening: Listening, limits: Limits, result: SyncedTable) -> None:
    """Count the rows that earlier runs left on disk, and those of a sample."""
    inbox, before = listening.inbox, listening.inbox.count
    session.executor.retrying(feed.listen, listening)
    sampled = inbox.count - before
    listening.notes[f"a sample of {counted(sampled, 'message')} was taken"] = None
    with closing(FeedTable(session, feed, listening, result)) as table:
        if (waiting := inbox.backlog(table.taken).messages - sampled) > 0:
            listening.notes[f"earlier runs left {counted(waiting, 'message')} on disk, counted here"] = None
        while inbox.backlog(table.taken).messages:
            table.dry_run(*inbox.read(table.taken, limits.batch_size(table.width), BATCH_BYTES))
        table.end_dry_run()
