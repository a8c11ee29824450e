"""One session. PyMySQL logs in and runs small queries; a table's rows are read straight from its socket."""

import re
import socket
import ssl
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import pymysql
from pymysql.constants import CLIENT, COMMAND
from pymysql.protocol import FieldDescriptorPacket

from ddbmigrate.connectors.access import ServerAddress, cleartext_refused
from ddbmigrate.connectors.sql.login import may_see_password, tls_context, untrusted_server, wrong_login
from ddbmigrate.connectors.sql.mysql_session import PASSING_ERRORS, start_session
from ddbmigrate.connectors.sql.relation import Row, answer_or_none
from ddbmigrate.connectors.tls import unverified_context
from ddbmigrate.mappings.errors import MigrateError, SourceError, TransientError, UsageError
from ddbmigrate.mappings.records import replace

_LOGIN_REFUSED = (1045, 1698)
_UNREACHABLE = 2003
_LAST_PREPARED = 0xFFFFFFFF  # a handle that only MariaDB knows
# These hand over the password as it is, under a key that the server chooses, or under a broken hash.
_CLEAR_PLUGINS = ("mysql_clear_password", "dialog", "sha256_password", "mysql_old_password")
_FULL_LOGIN = b"\x01\x04"  # caching_sha2_password asks for the password itself
_NO_PREPARED_STATEMENTS = re.compile(
    r"(?i)COM_STMT_PREPARE|support.*prepare|prepare.*support|unknown command"
)
_REMEDIES = {
    1044: "Check the database's name, and that the user has SELECT on it.",
    1049: "Check the database's name.",
    1142: "Grant SELECT on it, or leave it out with --table.",
    1143: "Grant SELECT on it, or leave it out with --table.",
    2026: "Turn TLS on at the server, or remove tls=true.",
    3024: "Have the administrator lift max_execution_time for this user, or remove the query's own hint.",
    3159: "The server takes only TLS: remove tls=false.",
}


class Field(NamedTuple):
    """A result column as the protocol describes it."""

    name: str
    code: int
    flags: int
    collation: int
    length: int
    scale: int


class _ClearLoginRefusal:
    """Takes the place of PyMySQL's login plugins that hand over the password as it is."""

    def __init__(self, where: str, _session: object) -> None:
        self._where = where

    def authenticate(self, _packet: object) -> None:
        raise cleartext_refused(self._where, "tls=true (and ca=FILE)")


class _NeedsPassword(UsageError):
    """Inside TLS, MySQL's default login takes the password as it is, unless the server has it cached."""


class Session(pymysql.Connection):  # type: ignore[misc]
    """This is PyMySQL's connection, with the refusals of `login` applied to every step of a login."""

    unsent = b""  # commands that go with the next one
    _is_gathering = False
    _next_seq_id: int

    def _write_bytes(self, data: bytes) -> None:
        self.unsent += data
        if not self._is_gathering:
            data, self.unsent = self.unsent, b""
            super()._write_bytes(data)

    def send(self, *commands: tuple[int, str | bytes]) -> None:
        """Send commands in one write, and get ready for the reply to the first."""
        self._is_gathering, first_packets = True, []
        for command in commands:
            self._execute_command(*command)
            first_packets.append(self._next_seq_id)
        self._is_gathering, self._next_seq_id = False, first_packets[0]
        self._write_bytes(b"")

    def _request_authentication(self) -> None:
        if not self._auth_plugin_map:
            super()._request_authentication()
            return
        if self._auth_plugin_name in _CLEAR_PLUGINS:  # the server then names the user's own plugin
            self._auth_plugin_name: str = "mysql_native_password"
        self._read_packet = self._read_login_packet
        try:
            super()._request_authentication()
        finally:
            del self._read_packet

    def _read_login_packet(self, *kind: type) -> Any:
        packet = super()._read_packet(*kind)
        if packet.get_all_data().startswith(_FULL_LOGIN) and isinstance(self._sock, ssl.SSLSocket):
            refusal = cleartext_refused(f"{self.host}:{self.port}", "tls=verify-ca&ca=FILE (its ca.pem)")
            reason = "MySQL asks for that at a user's first login after a restart, and for a wrong password."
            raise _NeedsPassword(refusal.problem, refusal.where, f"{reason}\n{refusal.remedy}")
        return packet

    def _create_ssl_ctx(self, given: ssl.SSLContext | dict[str, object]) -> ssl.SSLContext:
        """Spare PyMySQL reading the system's authorities for each connection that is not verified."""
        return given if isinstance(given, ssl.SSLContext) else unverified_context()


def login(server: ServerAddress) -> dict[str, object]:
    """PyMySQL's arguments."""
    context = tls_context(server)
    refusals = dict.fromkeys(_CLEAR_PLUGINS, partial(_ClearLoginRefusal, str(server)))
    return {
        "host": server.host,
        "port": server.port,
        "unix_socket": server.settings.get("socket"),
        "user": server.user,
        "password": (server.password or "").encode(),
        "charset": "utf8mb4",
        "autocommit": True,
        "auth_plugin_map": {} if may_see_password(server) else refusals,
        **({"ssl": context} if context else {"ssl_disabled": context is False}),
    }


def explained(error: Exception, where: str) -> MigrateError:
    code, text = error.args if isinstance(error, pymysql.Error) and len(error.args) == 2 else (0, str(error))
    if code in _LOGIN_REFUSED:
        return wrong_login(text, where, "mysql")
    if isinstance(getattr(error, "original_exception", None), ssl.SSLCertVerificationError):
        return untrusted_server(text, where)
    if _NO_PREPARED_STATEMENTS.search(text):
        remedy = "It lacks prepared statements. Upgrade it, or read it through a MySQL driver with odbc:."
        return SourceError(f"{text} (error {code})", where, remedy)
    if code == _UNREACHABLE:
        return TransientError(text, where, "Check the host, the port and that the server is running.")
    if code in PASSING_ERRORS or isinstance(error, OSError | pymysql.InterfaceError):
        return TransientError(f"the read was cut short: {text}", where, "Run again to resume.")
    return SourceError(f"{text} (error {code})", where, _REMEDIES.get(code))


def _execution(handle: int) -> tuple[int, str | bytes]:
    return COMMAND.COM_STMT_EXECUTE, struct.pack("<IBI", handle, 0, 1)


class Connection:
    def __init__(self, server: ServerAddress) -> None:
        self._where = str(server)
        with self._explaining():
            try:
                self._log_in(server)
            except _NeedsPassword as refusal:
                self._have_password_cached(server, refusal)
                self._log_in(server)
        start_session(self.ask)
        # Text comes as it is stored: converting would cost the server time, and can change it.
        answer_or_none(self.ask, "SET character_set_results = NULL")
        self._socket, self.stream = self._session._sock, self._session._rfile
        self.is_encrypted = isinstance(self._socket, ssl.SSLSocket)
        # MariaDB since 10.2 clears this flag and takes commands ahead of replies. ProxySQL does neither.
        is_native = not self._session.server_capabilities & CLIENT.LONG_PASSWORD
        self.pipelines: bool = is_native and "MariaDB" in self._session.server_version

    def _have_password_cached(self, server: ServerAddress, refusal: MigrateError) -> None:
        """Log in once without TLS, where the password travels under the server's RSA key."""
        if "tls" in server.settings or "cert" in server.settings:
            raise refusal
        try:
            self._log_in(replace(server, settings={**server.settings, "tls": "false"}))
        except pymysql.Error as error:
            if error.args[0] not in _LOGIN_REFUSED:
                raise refusal from None
            wrong = explained(error, self._where)
            remedy = f"{wrong.remedy} A user who must use TLS needs tls=verify-ca&ca=FILE (MySQL's ca.pem)."
            raise type(wrong)(wrong.problem, wrong.where, remedy) from None
        self._session.close()

    def _log_in(self, server: ServerAddress) -> None:
        self._session = Session(**login(server), database=server.path, defer_connect=True)
        self._session._read_timeout = self._session.connect_timeout  # the port may be a silent service's
        try:
            self._session.connect()
        except (ValueError, IndexError, struct.error, pymysql.InternalError):
            raise SourceError("this is not a MySQL server", self._where, "Check the port.") from None
        self._session._read_timeout = None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (pymysql.Error, OSError) as error:
            raise explained(error, self._where) from None

    def ask(self, statement: str) -> list[Row]:
        with self._explaining(), self._session.cursor() as cursor:
            cursor.execute(statement)
            # MySQL 8 gives parts of its catalogue as bytes.
            return [[cell.decode() if isinstance(cell, bytes) else cell for cell in row] for row in cursor]

    def _fields(self, count: int) -> list[Field]:
        packets = [self._session._read_packet(FieldDescriptorPacket) for _ in range(count)]
        if count:
            self._session._read_packet()  # the end of the list
        return [Field(p.name, p.type_code, p.flags, p.charsetnr, p.length, p.scale) for p in packets]

    @contextmanager
    def _preparing(self, statement: str, *ahead: tuple[int, str | bytes]) -> Iterator[tuple[int, int]]:
        """Yield a statement's handle, and the number of its columns, whose descriptions come next."""
        with self._explaining():
            self._session.send((COMMAND.COM_STMT_PREPARE, statement), *ahead)
            reply = self._session._read_packet().get_all_data()
            handle, columns, markers = struct.unpack_from("<xIHH", reply)
            if markers:
                remedy = "Write the value in its place."
                raise UsageError("the query has a ? with no value", "--query", remedy)
            yield handle, columns
            self._session.unsent = struct.pack("<IBI", 5, COMMAND.COM_STMT_CLOSE, handle)  # 5 is its length

    def describe(self, statement: str) -> list[Field]:
        with self._preparing(statement) as (_, columns):
            return self._fields(columns)

    @contextmanager
    def executed(self, statement: str, then: Sequence[str]) -> Iterator[list[Field]]:
        """Yield a statement's columns. Its rows follow in `stream`, with their numbers in binary.

        If the connection `pipelines`, the statements `then` go too, and their replies follow the rows.
        """
        ahead = [_execution(_LAST_PREPARED), *((COMMAND.COM_QUERY, each) for each in then)]
        with self._preparing(statement, *ahead if self.pipelines else ()) as (handle, columns):
            for _ in range(columns + (columns > 0)):
                self._session._read_packet()  # the result describes its columns again
            if not self.pipelines:
                self._session.send(_execution(handle))
            self._session._next_seq_id = 1
            yield self._fields(self._session._read_packet().read_length_encoded_integer())

    def run_after_rows(self, statement: str) -> None:
        """Run a statement that `executed` was given in `then`, unless it has gone with the query."""
        if not self.pipelines:
            self.ask(statement)

    def interrupt(self) -> None:
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        if self._session.open:
            self._session.close()
