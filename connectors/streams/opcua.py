"""This feed follows OPC UA nodes, and gives a row for each change of value."""

import os
from pathlib import Path

import msgspec

from ddbmigrate.connectors.access import (
    CLEARTEXT,
    Access,
    ServerAddress,
    check_options,
    import_extra,
    password_variable,
)
from ddbmigrate.connectors.files.formats.cells import Number
from ddbmigrate.connectors.streams.feed import BATCH_OPTIONS, VALUE, Listening, Record, password_of
from ddbmigrate.mappings.errors import UsageError
from ddbmigrate.mappings.records import replace
from ddbmigrate.mappings.types import BOOL, DOUBLE, LONG, NANOTIMESTAMP, STRING, SYMBOL, DdbType

_PORT = 4840
_SETTINGS = ("policy", "cert", "key", "server_cert", CLEARTEXT)
_NUMBERS = {"sampling_ms": 0, "publishing_ms": 100, "queue": 1000}
_HEAD = {
    **dict.fromkeys(("time", "source_time", "server_time"), NANOTIMESTAMP),
    "status": SYMBOL,
    "status_code": LONG,
}
_VALUES = {"value_double": DOUBLE, "value_long": LONG, "value_bool": BOOL, "value_text": STRING}


class Change(msgspec.Struct, array_like=True):
    """The inbox stores each notification in this form."""

    time: str
    source_time: str | None
    server_time: str | None
    status: str
    status_code: int
    value: bool | int | float | str | None


_DECODER = msgspec.msgpack.Decoder(Change)
_COLUMN_OF = dict(zip((float, int, bool, str), _VALUES, strict=True))


class OpcuaFeed:
    """This `Feed` gives a row for each change of a node's value."""

    name = "points"
    subject = "node"
    clock = "time"

    def __init__(self, text: str, access: Access) -> None:
        server = ServerAddress.parse(text, _PORT, _SETTINGS)
        if server.password is None:  # a shell cannot name a variable after "opc.tcp"
            server = replace(server, password=os.environ.get(password_variable("opcua")))
        self.server = server
        self.address = str(replace(server, user="", settings={}))
        self.row_options: dict[str, str] = {}
        options = access.options
        check_options(options, ["nodes", "nodes_file", *_NUMBERS, *BATCH_OPTIONS], self.address)
        self.nodes = self._nodes(options.get("nodes", ""), options.get("nodes_file"))
        self.numbers = {name: self._number(name, options.get(name, str(n))) for name, n in _NUMBERS.items()}
        self.is_encrypted = bool(server.settings.keys() - {CLEARTEXT})
        if self.is_encrypted and not server.settings.keys() >= {"cert", "key", "server_cert"}:
            remedy = "Add ?cert=FILE&key=FILE&server_cert=FILE."
            raise UsageError("an encrypted connection needs three files", self.address, remedy)
        import_extra("asyncua", "opcua")
        self.password = password_of(server, access, "opcua")

    def _nodes(self, listed: str, path: str | None) -> list[str]:
        lines = Path(path).expanduser().read_text("utf-8-sig", "replace").splitlines() if path else []
        if nodes := [node.strip() for node in (*listed.split(","), *lines) if node.strip()]:
            return nodes
        remedy = "Add --option 'nodes=ns=2;s=Line1.Speed,ns=2;i=7', or nodes_file=FILE with one on each line."
        raise UsageError("no node is named", self.address, remedy)

    def _number(self, name: str, text: str) -> int:
        if not (text.isascii() and text.isdecimal() and len(text) < 10):
            raise UsageError(f"the option {name} cannot be {text!r}", self.address, "Give a whole number.")
        return int(text)

    def listen(self, listening: Listening) -> None:
        from ddbmigrate.connectors.streams.opcua_connection import listen

        listen(self, listening)

    def subject_columns(self) -> list[str]:
        return []

    def subject_parts(self, subject: str) -> list[str | None]:
        return []

    def known_fields(self, as_points: bool) -> dict[str, DdbType]:
        return _HEAD | ({VALUE: STRING} if as_points else _VALUES)

    def records(self, payload: bytes, as_points: bool) -> list[Record]:
        record = msgspec.structs.asdict(_DECODER.decode(payload))
        if (value := record.pop(VALUE)) is not None:
            column = VALUE if as_points else _COLUMN_OF[type(value)]
            record[column] = Number(repr(value)) if type(value) is float else value
        return [record]


open_feed = OpcuaFeed
