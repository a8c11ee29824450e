"""Where contenders write. `ours` and `peer` each give the target for one run, then check what arrived."""

import itertools
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks import timing
from benchmarks.case import Failed, Input
from benchmarks.counting_server import CountingServer


def expect(what: str, found: Any, expected: Any) -> None:
    if found != expected:
        raise Failed(f"{what}: found {found}, expected {expected}")


class _Server:
    """Each of our runs makes a new database. Peers get the last one, emptied, so the layout is the same."""

    def __init__(self, server: CountingServer, source: Input) -> None:
        self.server, self.source = server, source
        self.names = (f"run{number}x" for number in itertools.count())
        self.tables: list[tuple[str, str]] = []

    def _count(self) -> int:
        return sum(self.server.count(*table) for table in self.tables)

    @contextmanager
    def ours(self, command: str) -> Iterator[str | None]:
        if command == "audit":
            yield None
            return
        name = next(self.names)
        yield self.server.url(name)
        self.tables = [table for table in self.server.tables() if table[0].startswith(name)]
        expect("rows at the server", self._count(), self.source.rows)

    @contextmanager
    def peer(self, rows: int) -> Iterator[dict]:
        for database, name in self.tables:
            self.server.run(f'truncate("dfs://{database}","{name}")')
        tables = {
            name: {"database": database, "columns": self.server.design(database, name)["columns"]}
            for database, name in self.tables
        }
        yield {"url": self.server.url(""), "sink": self.server.sink, "tables": tables}
        expect("rows at the server", self._count(), rows)


@contextmanager
def server(source: Input, scratch: Path) -> Iterator[_Server]:
    with CountingServer() as started:
        yield _Server(started, source)


class _Stage:
    def __init__(self, source: Input, folder: Path, is_kept: bool) -> None:
        self.source, self.folder, self.is_kept = source, folder, is_kept

    @contextmanager
    def _checked(self, command_or_rows: object) -> Iterator[str]:
        if not self.is_kept:
            shutil.rmtree(self.folder, ignore_errors=True)
        yield str(self.folder)
        if command_or_rows == 0:  # a reader alone
            return
        name, expected = self.source.total
        rows = total = 0
        for path in self.folder.rglob("*.parquet"):
            values = pq.ParquetFile(path).read([name])[name]
            rows, total = rows + len(values), total + pc.sum(values, min_count=0).as_py()
        expect(f"rows and sum of {name} in Parquet", (rows, total), (self.source.rows, expected))

    ours = peer = _checked


@contextmanager
def stage(source: Input, scratch: Path) -> Iterator[_Stage]:
    yield _Stage(source, scratch / "stage", is_kept=False)


@contextmanager
def loaded_stage(source: Input, scratch: Path) -> Iterator[_Stage]:
    """Already holds the source's rows, and stays the same from run to run."""
    timing.run([sys.executable, "-m", "ddbmigrate", "load", source.address, str(scratch / "stage")], scratch)
    yield _Stage(source, scratch / "stage", is_kept=True)
