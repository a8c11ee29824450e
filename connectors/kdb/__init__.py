"""kdb+ as a source: its files here, a running q process in `ipc`."""

from ddbmigrate.connectors.access import Access
from ddbmigrate.connectors.kdb.signatures import recognises
from ddbmigrate.connectors.source import Source

__all__ = ["open_source", "recognises"]


def open_source(address: str, access: Access) -> Source:
    from ddbmigrate.connectors.kdb import opening  # every path is shown to `recognises`, and few need this

    return opening.open_source(address, access)
