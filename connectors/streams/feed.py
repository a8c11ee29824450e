"""Every live feed implements `Feed`."""

import logging
import threading
from collections.abc import Mapping
from typing import Any, Literal, Protocol

from msgspec import Struct, field

from ddbmigrate.connectors.access import Access, ServerAddress, password_variable
from ddbmigrate.connectors.streams.inbox import Inbox
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.types import DdbType

BATCH_OPTIONS = ("batch_messages", "batch_seconds", "inbox_mb")
RECEIVED_AT = "received_at"
VALUE = "value"

Record = dict[str, Any]
log = logging.getLogger("ddbmigrate")


class BadPayload(Exception):
    """A payload cannot be read. The message completes "the row is ...", and quotes none of the payload."""


class Listening(Struct):
    """A feed's connection shares this state with the thread that writes its rows."""

    inbox: Inbox
    # "collect" takes what waits and ends. "sample" looks on briefly, and leaves no trace at the other end.
    mode: Literal["follow", "collect", "sample"]
    identity: str  # the same in every run that feeds this table from this address
    stop: threading.Event = field(default_factory=threading.Event)
    last_heard: float = 0  # when it was last connected with all that had come in the inbox
    notes: dict[str, None] = {}

    def note(self, text: str) -> None:
        """Log a warning each time, and note it for the result only once."""
        log.warning("%s", text)
        self.notes[text] = None

    @property
    def should_end(self) -> bool:
        return self.stop.is_set() or self.inbox.is_full


class Feed(Protocol):
    address: str  # without user, secrets and settings: it names the source in the journal
    name: str  # of its one table
    subject: str  # the column that says where a message came from
    clock: str  # the time column that no row lacks
    row_options: Mapping[str, str]  # those that shape the rows, and so may not change between runs

    def listen(self, listening: Listening) -> None:
        """Fill the inbox over one connection, until `should_end` or the mode says so.

        A lost connection is a `TransientError`.
        """

    def subject_columns(self) -> list[str]:
        """Name the text columns that follow from a message's subject."""

    def subject_parts(self, subject: str) -> list[str | None]:
        """Return the values of `subject_columns` for one subject."""

    def known_fields(self, as_points: bool) -> dict[str, DdbType]:
        """Return the fields whose types are known, and so need not be inferred."""

    def records(self, payload: bytes, as_points: bool) -> list[Record]:
        """Return a payload's rows, or raise `BadPayload`.

        With `as_points`, values of any type may share one field.
        """


def password_of(address: ServerAddress, access: Access, variable_scheme: str) -> str | None:
    if address.password is not None or not address.user:
        return address.password
    if access.ask_password is None:
        remedy = (
            f"Set {password_variable(variable_scheme)}, or run on a terminal to be asked. "
            "Write user:@host for an empty one."
        )
        raise UsageError(f"there is no password for {address.user}", str(address), remedy)
    return access.ask_password(f"Password for {address}: ")
