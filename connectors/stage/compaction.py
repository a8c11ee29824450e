"""Joining a partition's small files, so that each row is rewritten only a few times as it grows."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import pyarrow as pa

from ddbmigrate.connectors.source import BATCH_BYTES
from ddbmigrate.connectors.stage import contents
from ddbmigrate.connectors.stage.manifest import Manifest
from ddbmigrate.connectors.stage.parquet import without_spare_symbols
from ddbmigrate.connectors.stage.pending import PendingArea
from ddbmigrate.connectors.stage.records import Bounds, Keys, LiveFile
from ddbmigrate.mappings.design import Scope, TableDesign

_FEWEST_FILES = 8
SMALL_FILE_BYTES = 16 << 20


def compact(manifest: Manifest, pending: PendingArea, name: str, scope: Scope, small_bytes: int) -> None:
    def is_small(file: LiveFile) -> bool:
        with suppress(FileNotFoundError):  # a lost file stays in the manifest, for `verify` to report
            return os.path.getsize(manifest.path_of(design, file)) < small_bytes
        return False

    with manifest.writing():
        table = manifest.table(name)
        design = table.design
        partitions: dict[Keys, list[LiveFile]] = {}
        for file in table.files(scope):
            partitions.setdefault(file.keys, []).append(file)
        runs = [run for files in partitions.values() if (run := _newest_small(files, is_small))]
        if not runs:
            return
        with pending.draft(design) as draft:
            for run in runs:
                draft.add(run[0].keys, _joined(manifest, design, run), _bounds(run))
                draft.removed += [file.number for file in run]
            change = draft.change()
        manifest.record(change)


def _newest_small(files: list[LiveFile], is_small: Callable[[LiveFile], bool]) -> list[LiveFile]:
    """Only the newest can be joined, since the new file sorts last. The first is no larger than the rest."""
    length = later_rows = 0
    for count, file in enumerate(reversed(files), 1):
        if not is_small(file):
            break
        if file.rows <= later_rows:
            length = count
        later_rows += file.rows
    return files[-length:] if length >= _FEWEST_FILES else []


def _joined(manifest: Manifest, design: TableDesign, files: Sequence[LiveFile]) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    size = 0
    for file in files:
        for rows in contents.read_file(manifest, design, file, design.names):
            held.append(rows)
            size += rows.nbytes
            if size >= BATCH_BYTES // 2:
                yield without_spare_symbols(pa.concat_batches(held))
                held, size = [], 0
    if held:
        yield without_spare_symbols(pa.concat_batches(held))


def _bounds(files: Sequence[LiveFile]) -> Bounds:
    columns = zip(*(file.bounds for file in files), strict=True)
    return tuple((min(low for low, _ in ends), max(high for _, high in ends)) for ends in columns)
