"""Logged-in connections to one server, for any number of threads."""

import random
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

from ddbmigrate.connectors.access import Access, password_variable
from ddbmigrate.connectors.dolphindb import scripts
from ddbmigrate.connectors.dolphindb.capacity import Readers, ask_capacity
from ddbmigrate.connectors.dolphindb.connection import Connection
from ddbmigrate.connectors.dolphindb.decode import as_list
from ddbmigrate.connectors.dolphindb.endpoint import Endpoint
from ddbmigrate.connectors.dolphindb.link import Link
from ddbmigrate.connectors.dolphindb.login import Call, LoginRefused, Method, log_in
from ddbmigrate.connectors.target import Capacity
from ddbmigrate.mappings.errors import UsageError

T = TypeVar("T")
_MOST_LOGINS = 3  # at a time; with a password that has just been changed, five would lock the user out
STATEMENTS_PER_SCRIPT = 50  # Each script must end well within the timeout.


class Server:
    """Connects only when asked. A pickled copy has the password, if it is known, and no connections."""

    def __init__(self, endpoint: Endpoint, access: Access, password: str | None = None) -> None:
        self.endpoint = endpoint
        self.login_method: Method | None = None
        self._ask_password = access.ask_password
        self._password = endpoint.address.password if password is None else password
        self._refusal: LoginRefused | None = None
        self._logins = threading.Semaphore(1)
        self._idle_lock = threading.Lock()
        self._idle: list[Connection] = []
        self.link = Link(endpoint.compresses, self.connect, len(endpoint.nodes) or 1)
        self._capacity: Capacity | None = None
        self._readers: Readers | None = None
        self.prunes_buckets = True  # until the server refuses `partition` in a query
        self.sends_blocks = True  # until it refuses to send a result in blocks
        self._turns = count(random.getrandbits(16))  # so that a cluster's workers start at different nodes

    def __reduce__(self) -> tuple[Any, ...]:
        return Server, (self.endpoint, Access(), self._password)

    def at(self, endpoint: Endpoint) -> "Server":
        """Return the same login with other settings."""
        return Server(endpoint, Access(), self._password)

    def next_node(self) -> str | None:
        """Return the node for a new writer, which is each of the address's `nodes` in turn."""
        nodes = self.endpoint.nodes
        return nodes[next(self._turns) % len(nodes)] if nodes else None

    def connect(self, node: str | None = None) -> Connection:
        """Return a new connection, which the caller closes."""
        connection = Connection(self.endpoint.at_node(node) if node else self.endpoint)
        try:
            self.log_in(connection.call)
        except BaseException:
            connection.close()
            raise
        return connection

    def log_in(self, call: Call) -> None:
        """Log in. Until that has worked, threads take turns, so that a wrong password is tried once."""
        user, where = self.endpoint.address.user, str(self.endpoint)
        if not user:
            return
        with self._logins:
            if self._refusal:
                raise self._refusal
            if self._password is None:
                if not self._ask_password:
                    remedy = f"Set {password_variable('dolphindb')}, or run on a terminal to be asked."
                    raise UsageError(f"there is no password for {user}", where, remedy)
                self._password = self._ask_password(f"Password for {where}: ")
            try:
                method = log_in(call, user, self._password, where, self.endpoint.takes_clear_password)
            except LoginRefused as refusal:
                self._refusal = refusal
                raise
            if not self.login_method:
                self.login_method = method
                self._logins.release(_MOST_LOGINS - 1)

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        with self._idle_lock:
            connection = self._idle.pop() if self._idle else None
        connection = connection or self.connect()
        try:
            yield connection
        finally:
            if connection.is_open:
                with self._idle_lock:
                    self._idle.append(connection)
            else:  # What ended this one has probably ended the others.
                self.close()

    @property
    def capacity(self) -> Capacity:
        if self._capacity is None:
            with self.borrow() as connection:
                self._capacity = ask_capacity(connection)
        return self._capacity

    @property
    def readers(self) -> Readers:
        # While one result is on its way, the same worker can build another.
        fresh = self._readers or Readers(2 * self.capacity.workers)
        with self._idle_lock:
            self._readers = self._readers or fresh
            return self._readers

    def setting(self, name: str) -> str:
        """Return a configuration value, or "" where the server does not show it."""
        return ",".join(map(str, as_list(self.run(scripts.setting(name)))))

    def spelled(self, terms: Sequence[str]) -> list[str]:
        """Return the conditions in the form that this server takes."""
        return list(terms) if self.prunes_buckets else scripts.plain_terms(terms)

    def run(self, script: str) -> Any:
        with self.borrow() as connection:
            return connection.run(script)

    def ask(self, script: str, expected: type[T]) -> T:
        with self.borrow() as connection:
            return connection.ask(script, expected)

    def ask_each(self, questions: Sequence[str], expected: type[T]) -> list[T]:
        """Return the answer to each of many questions, in few round trips. None may be a vector."""
        answers = []
        for start in range(0, len(questions), STATEMENTS_PER_SCRIPT):
            some = questions[start : start + STATEMENTS_PER_SCRIPT]
            with self.borrow() as connection:
                answers += connection.ask_each(scripts.each_answer(some), expected, len(some))
        return answers

    def close(self) -> None:
        with self._idle_lock:
            while self._idle:
                self._idle.pop().close()
