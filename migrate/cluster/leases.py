"""A lease keeps a scope to one writer, however often Dask runs its task."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ddbmigrate.mappings.errors import Interrupted


class Revoked(Interrupted):
    """Another run of the same task has taken over, or the task is finished."""


class Lease:
    """A lease is the right to change the journal, held by one run of a scope's task, called an attempt.

    An attempt's `begin` takes the lease, and fences any batch that was granted to the last holder. That one
    is refused from then on, even another `begin`, so a stalled worker that wakes up cannot win it back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._attempts: list[str] = []  # the last is the holder
        self._has_ended = False

    @contextmanager
    def held_by(self, attempt: str, *, begins: bool) -> Iterator[None]:
        with self.in_force():
            if begins and attempt not in self._attempts:
                self._attempts.append(attempt)
            if self._attempts[-1:] != [attempt]:
                raise Revoked("another worker has taken this task over")
            yield

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Run a block under the lease's lock, so that it is never half done when the lease moves or ends."""
        with self._lock:
            if self._has_ended:
                raise Revoked("this task is over")
            yield

    def end(self) -> None:
        with self._lock:
            self._has_ended = True
