"""One socket and one session. It never reconnects and never sends a request twice."""

import re
import socket
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from ddbmigrate.connectors.dolphindb import objects
from ddbmigrate.connectors.dolphindb.decode import Decoder, Table, as_list
from ddbmigrate.connectors.dolphindb.encode import Piece, encode_scalar
from ddbmigrate.connectors.dolphindb.endpoint import Endpoint
from ddbmigrate.connectors.dolphindb.faults import ServerError, server_error
from ddbmigrate.connectors.dolphindb.incoming import MAX_OBJECT_BYTES, Garbled, Incoming
from ddbmigrate.mappings.errors import TargetError, TransientError, UsageError

T = TypeVar("T")

MIN_BLOCK_ROWS = 8192  # the least fetchSize that the server takes
_API_CLIENT, _CLEAR_VARIABLES, _COMPRESSED = 32, 16, 64
_CONNECT_SECONDS = 20
_SMALL_BYTES = 1 << 16
_SEND_BYTES = 4 << 20  # the timeout applies to each such step, so a slow link is not a stall
_MAX_ANSWER_BYTES = 256 << 20
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
_REPLY_HEADER = re.compile(r"(\d{1,20}) ([01]) ([01])")


class Connection:
    """A lost connection is a `TransientError`. Any error but a `ServerError` closes it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.where = str(endpoint)
        self._timeout = endpoint.timeout
        self._socket = _open_socket(endpoint)
        self._incoming = Incoming(self._socket.recv_into)
        self.session = ""
        self.is_open = True
        try:
            with self._exchange():
                self._send([b"API 0 8 / 32_1_4_2\nconnect\n"])
                self._answer()
        except BaseException:
            self.close()
            raise
        self._socket.settimeout(endpoint.timeout)

    def run(self, script: str) -> Any:
        """Run a script. The server then drops the session's variables, an upload among them."""
        with self._exchange():
            self._request(f"script\n{script}", flags=_API_CLIENT | _CLEAR_VARIABLES)
            return self._answer()

    def ask(self, script: str, expected: type[T]) -> T:
        answer = self.run(script)
        if type(answer) is not expected:
            raise TargetError(f"the server's answer to {script[:80]} has an unexpected form", self.where)
        return answer

    def ask_each(self, script: str, expected: type[T], count: int) -> list[T]:
        """Run a script whose answer is so many scalars or dictionaries."""
        answers = as_list(self.run(script))
        if len(answers) != count or any(type(answer) is not expected for answer in answers):
            raise TargetError(f"the server's answer to {script[:80]} has an unexpected form", self.where)
        return answers

    def call(self, function: str, *arguments: str | bool) -> Any:
        pieces = [encode_scalar(argument) for argument in arguments]
        with self._exchange():
            self._request(f"function\n{function}\n{len(arguments)}\n1", pieces)
            return self._answer()

    def upload(self, variables: str, pieces: Iterable[Piece], compressed: bool = False) -> None:
        """Upload one object, or several whose names have commas between them."""
        request = f"variable\n{variables}\n{variables.count(',') + 1}\n1"
        with self._exchange():
            self._request(request, pieces, _API_CLIENT | _COMPRESSED * compressed)
            self._answer()

    def blocks(self, query: str, block_rows: int, compressed: bool = False) -> Generator[Table, None, None]:
        """Yield a query's rows, a block at a time. Stopping early closes the connection."""
        with self._exchange():
            self._request(f"script\n{query}", (), _API_CLIENT | _COMPRESSED * compressed, block_rows)
            if not self._status():
                raise Garbled("a query returned nothing")
            code, form = self._incoming.unpack("BB")
            in_blocks = (code, form) == (objects.ANY, objects.VECTOR)
            count, factor = self._incoming.unpack("<II") if in_blocks else (1, 1)
            decoder = Decoder(self._incoming)
            for _ in range(count * factor):
                self._incoming.allow(MAX_OBJECT_BYTES)
                block = decoder.value() if in_blocks else decoder.body(code, form)
                if not isinstance(block, Table) or (count > 1 and not block.rows):
                    raise Garbled("a query returned something other than rows")
                yield block

    def close(self) -> None:
        self.is_open = False
        self._socket.close()

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        """Whatever cuts an exchange short leaves the stream out of step, so the connection ends."""
        try:
            yield
        except ServerError:
            raise
        except BaseException as error:
            self.close()
            if isinstance(error, TimeoutError):
                remedy = "If the server is only slow, raise ?timeout=SECONDS in the address."
                raise TransientError("the server did not answer in time", self.where, remedy) from None
            if isinstance(error, OSError):
                remedy_or_none = None if self.session else "Check the port, and whether it needs ?tls=true."
                raise TransientError(
                    f"the connection was lost ({error})", self.where, remedy_or_none
                ) from None
            if isinstance(error, Garbled):
                remedy = "Check that the port is a DolphinDB node's, and whether it needs ?tls=true."
                raise TargetError(f"the reply cannot be read: {error}", self.where, remedy) from None
            raise

    def _request(
        self, body: str, pieces: Iterable[Piece] = (), flags: int = _API_CLIENT, block_rows: int = 0
    ) -> None:
        encoded = body.encode()
        header = f"API2 {self.session} {len(encoded)} / {flags}_1_4_64__{block_rows}\n"
        self._send([header.encode(), encoded, *pieces])

    def _send(self, pieces: Iterable[Piece]) -> None:
        """Large pieces go straight from their buffers; small ones are gathered."""
        gathered = bytearray()
        for piece in pieces:
            if len(piece) < _SMALL_BYTES:
                gathered += piece
                if len(gathered) < _SEND_BYTES:
                    continue
                piece = b""
            self._socket.sendall(gathered)
            gathered.clear()
            for start in range(0, len(piece), _SEND_BYTES):
                self._socket.sendall(memoryview(piece)[start : start + _SEND_BYTES])
        self._socket.sendall(gathered)

    def _status(self) -> bool:
        """Read up to the reply's object, and say whether there is one."""
        self._incoming.allow(_MAX_ANSWER_BYTES)
        deadline = time.monotonic() + self._timeout
        while (line := self._incoming.until(b"\n")) == "MSG":
            self._incoming.until(b"\0")
            if time.monotonic() > deadline:
                raise TimeoutError
        header = _REPLY_HEADER.fullmatch(line)
        if not header:
            raise Garbled("it does not start as DolphinDB's replies do")
        if header[3] == "0":
            raise Garbled("the server is big-endian")
        if self.session and header[1] != self.session:
            raise ConnectionResetError("the server replaced the session")
        self.session = header[1]
        if (status := self._incoming.until(b"\n")) != "OK":
            if header[2] == "1":
                self.close()
            raise server_error(status, self.where)
        return header[2] == "1"

    def _answer(self) -> Any:
        return Decoder(self._incoming).value() if self._status() else None


def _open_socket(endpoint: Endpoint) -> socket.socket:
    remedy = "Check the host and port, and that the server is running"
    remedy += " with enableHTTPS=true." if endpoint.tls else "."
    try:
        return _secure_socket(endpoint, remedy) if endpoint.tls else _plain_socket(endpoint)
    except UnicodeError:
        raise UsageError("the host name is not valid", str(endpoint)) from None
    except OSError as error:
        raise TransientError(f"cannot connect ({error.strerror or error})", str(endpoint), remedy) from None


def _plain_socket(endpoint: Endpoint) -> socket.socket:
    address = endpoint.address
    plain = socket.create_connection((address.host, address.port), min(endpoint.timeout, _CONNECT_SECONDS))
    plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    plain.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, setting in _KEEPALIVE.items():
        if hasattr(socket, name):
            plain.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), setting)
    return plain


def _secure_socket(endpoint: Endpoint, remedy: str) -> socket.socket:
    import ssl  # slow to import

    where = str(endpoint)
    try:
        context = ssl.create_default_context(cafile=endpoint.ca)
    except OSError as error:
        raise UsageError(f"cannot read certificates from {endpoint.ca} ({error})", where) from None
    try:
        return context.wrap_socket(_plain_socket(endpoint), server_hostname=endpoint.address.host)
    except ssl.SSLCertVerificationError as error:
        remedy = "Use the host name in the certificate, and name its issuer's certificate with ?ca=FILE."
        problem = f"the server's certificate is not trusted: {error.verify_message}"
        raise TargetError(problem, where, remedy) from None
    except ssl.SSLEOFError:  # a lost connection, which is worth another try
        raise
    except ssl.SSLError as error:
        raise TargetError(f"TLS could not be set up ({error.reason})", where, remedy) from None
