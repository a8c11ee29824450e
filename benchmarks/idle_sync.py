"""A sync with nothing to do, and one that finds one new file, beside listing and stat-ing the files.

python -m benchmarks.idle_sync 1000000 CSV server    # or kdb+, and stage; the first load takes minutes
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import ddbmigrate
from benchmarks.case import Figure
from benchmarks.counting_server import CountingServer
from ddbmigrate.results.sync import SyncResult
from examples.make_hdb import make_hdb

FILES = 40_000
REPEATS = 5
GOAL = 1 / 3
_FILES_A_PARTITION, _ROWS_A_PARTITION, _FILES_A_FOLDER = 8, 20, 1000


def stat_all(folder: str) -> int:
    with os.scandir(folder) as entries:
        return sum(stat_all(entry.path) if entry.is_dir() else entry.stat().st_size for entry in entries)


def _best_seconds(action: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return round(min(times), 3)


def _write_csv(root: Path, number: int) -> None:
    folder = root / f"batch{number // _FILES_A_FOLDER:04}"
    if number % _FILES_A_FOLDER == 0:
        folder.mkdir(parents=True)
    (folder / f"trades_{number:07}.csv").write_text(f"id,price\n{number},1.5\n")


def make_csv(root: Path, files: int) -> int:
    for number in range(files):
        _write_csv(root, number)
    return files


def make_kdb(root: Path, files: int) -> int:
    days = files // _FILES_A_PARTITION
    make_hdb(root, days * _ROWS_A_PARTITION, days, tables=["trade"])
    return days * _ROWS_A_PARTITION


def _with_new_file(sync: Callable[..., SyncResult], root: Path, number: int) -> float:
    _write_csv(root, number)
    started = time.perf_counter()
    assert sync(settle=0).tables[0].written == 1
    return round(time.perf_counter() - started, 3)


def _figures(files: int, kind: str, targets: Sequence[str]) -> Iterator[Figure]:
    make, layout = {"CSV": (make_csv, {}), "kdb+": (make_kdb, {"partition_by": "MONTH:date"})}[kind]
    with tempfile.TemporaryDirectory() as folder, CountingServer() as server:
        source = Path(folder, "trades")
        rows = make(source, files)
        for name in targets:
            target = Path(folder, name) if name == "stage" else server.url("idle")
            sync = partial(ddbmigrate.sync, source, target, state=Path(folder, "state"), **layout)
            assert sync().tables[0].written == rows
            assert not sync().has_news
            listing = _best_seconds(partial(stat_all, str(source)))
            job = f"Nothing to do over {files:,} {kind} files, into a {name}"
            yield Figure(job, _best_seconds(sync), "listing and stat-ing the files", listing, GOAL)
            if (kind, name) == ("CSV", "stage"):  # the counting server keeps no rows to compare a file with
                seconds = min(_with_new_file(sync, source, files + number) for number in range(2))
                job = f"One new file among {files:,} {kind} files, into a {name}"
                yield Figure(job, seconds, "listing and stat-ing the files", listing)


def measure() -> list[Figure]:
    return [*_figures(FILES, "CSV", ["server", "stage"]), *_figures(FILES, "kdb+", ["server"])]


if __name__ == "__main__":
    for figure in _figures(int(sys.argv[1]), sys.argv[2], sys.argv[3:]):
        print(f"{figure.job}: {figure.seconds} s; {figure.rival}: {figure.rival_seconds} s", flush=True)
