"""One trial's source, target and journal, and the commands that it runs on them."""

import random
import shutil
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from examples.kdb_writer import Enumeration, Vector, Writer
from tests.chaos.judge import SYMBOLS, TABLE, Row, judge
from tests.chaos.processes import Command, wait_until
from tests.chaos.steps import AS_IF_LARGE, DURABLE_COPY
from tests.destinations import ServerDestination, StageDestination

TARGETS = ("stage", "server")
# The kind of source and the partitions. The first two are written straight from the source, with no spill.
ROUTES = {
    "direct": ("kdb", "date"),
    "sorted": ("sorted parquet", "date"),
    "hashed": ("kdb", "HASH:sym:2"),
    "file": ("parquet", "date"),
    "held": ("shuffled parquet", "date"),  # sorted in memory
    "staged": ("stage", "HASH:sym:2"),
}
SMALL_BATCHES = ("--rate-limit", 25)


class World:
    def __init__(self, forks, server, folder, route="direct", jobs=1):
        """Without a server the target is a stage. A server is emptied, since trials share it."""
        self._forks, self.server, self.folder = forks, server, folder
        self.source_kind, self.partitions = ROUTES[route]
        self.is_as_if_large = route in ("sorted", "held")
        self.jobs = max(jobs, 2) if route == "held" else jobs  # one job holds nothing
        self.engine = ("--engine", "OLAP")
        self.destination = ServerDestination(server) if server else StageDestination(folder / "target")
        if server:
            self.await_quiet()
            server.configure(refuse_fence=False, max_transaction_bytes=1 << 27)
            for database in server.databases():
                server.run(f'dropDatabase("dfs://{database}")')

    def start(self, *arguments, trap=None):
        environment = {
            f"XDG_{kind}_HOME": str(self.folder / kind.lower()) for kind in ("STATE", "DATA", "CONFIG")
        }
        if self.is_as_if_large:
            environment[AS_IF_LARGE] = "1"
        return Command(self._forks, arguments, environment, trap)

    def arguments(self, verb, source, *options):
        layout = (*self.engine, "--partition-by", self.partitions)
        return (verb, source, self.destination.address, "--as", TABLE, "-j", self.jobs, *layout, *options)

    def run(self, verb, source, *options, expect=0):
        return self.start(*self.arguments(verb, source, *options)).expect(expect)

    def source(self, rows, name="source"):
        """Write the rows, in place of any earlier source of that name."""
        path = self.folder / name
        shutil.rmtree(path, ignore_errors=True)
        if self.source_kind == "kdb":
            return write_kdb(path, rows)
        file = self.parquet(rows, name)
        if self.source_kind != "stage":
            return file
        self.start("load", file, path, "--as", TABLE, "--engine", "OLAP", "--partition-by", "date").expect(0)
        return path

    def parquet(self, rows, name):
        is_sorted = self.source_kind == "sorted parquet"
        rows = sorted(rows, key=lambda row: row.date) if is_sorted else rows
        if self.source_kind == "shuffled parquet":
            rows = random.Random(1).sample(rows, len(rows))
        table = pa.table(list(map(list, zip(*rows, strict=True))), Row._fields)
        pq.write_table(
            table, file := self.folder / f"{name}.parquet", row_group_size=7 if is_sorted else None
        )
        return file

    def load_as_someone_else(self, rows, *options):
        source = write_kdb(self.folder / "theirs", rows)
        self.run("load", source, "--state", self.folder / "their-journal", *options)
        if self.server:
            self.destination.lose_stored_records()

    def lose_unsynced_journal(self):
        for copy in self.folder.rglob(f"*{DURABLE_COPY}"):
            journal = copy.with_suffix("")
            for suffix in ("-wal", "-shm"):
                journal.with_name(journal.name + suffix).unlink(missing_ok=True)
            copy.replace(journal)

    def await_quiet(self):
        """Let everything land that still can."""
        if self.server:
            self.server.clear_faults()
            wait_until(lambda: not any(self.server.sessions().values()), "the server's jobs")

    def verdict(self, expected):
        self.await_quiet()
        return judge(self.destination, expected)


def write_kdb(root, rows):
    writer = Writer()
    writer.symbols(root / "sym", [symbol.encode() for symbol in SYMBOLS])
    for date, group in groupby(sorted(rows, key=lambda row: row.date), lambda row: row.date):
        _, symbols, sizes, prices = zip(*group, strict=True)
        columns = {
            "sym": Enumeration([SYMBOLS.index(symbol) for symbol in symbols]),
            "size": Vector("long", list(sizes)),
            "price": Vector("float", list(prices)),
        }
        writer.splayed(root / f"{date:%Y.%m.%d}" / TABLE, columns)
    return root
