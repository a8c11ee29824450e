"""An engine with a key merges rows. These functions tell which it merges, and which it keeps."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ddbmigrate.comparison.examples import EXAMPLES, Row, find_rows
from ddbmigrate.comparison.spill import Spill, buckets, spill_folder
from ddbmigrate.mappings.buffers import Numbers
from ddbmigrate.mappings.design import TableDesign
from ddbmigrate.mappings.digests import SEED, row_hashes
from ddbmigrate.mappings.partitions import level_keys

# A record starts with two hashes of its key: among billions of keys, one alone would have a collision.
KEY_WORDS = 2
_SEEDS = (SEED, 0xC2B2AE3D27D4EB4F)


def key_columns(design: TableDesign, rows: pa.RecordBatch, key: Sequence[str]) -> list[pa.Array]:
    """Return the key's columns and the partition keys, since rows merge only within a partition."""
    partition = [
        level_keys(rows, design, level)
        for level, name in enumerate(design.partition_columns)
        if name not in key and name in rows.schema.names
    ]
    return [*map(rows.column, key), *partition]


def key_words(design: TableDesign, rows: pa.RecordBatch, key: Sequence[str]) -> list[Numbers]:
    columns = key_columns(design, rows, key)
    return [row_hashes(columns, seed) for seed in _SEEDS]


def key_of(records: Numbers) -> Numbers:
    return records[:, 0]


def all_distinct(spill: Spill) -> bool:
    """Tell whether all records have different key hashes. This empties `spill`."""
    for (bucket,) in buckets([spill], key_of):
        if bucket.count > bucket.chunk_rows:
            return False
        for records in bucket.drain():
            keys = np.sort(key_of(records))
            if (keys[1:] == keys[:-1]).any():
                return False
    return True


def merged(spill: Spill, keeps_first: bool) -> Iterator[tuple[Numbers, Numbers]]:
    """Yield chunks of the records that a merge keeps and of those that it drops. This empties `spill`."""
    for (bucket,) in buckets([spill], key_of):
        kept = bucket.nothing()
        for chunk in bucket.drain():
            records = np.concatenate([kept, chunk])
            records = records.take(np.argsort(key_of(records), kind="stable"), axis=0)
            repeats = (records[1:, :KEY_WORDS] == records[:-1, :KEY_WORDS]).all(axis=1)
            lost = np.insert(repeats, 0 if keeps_first else len(repeats), False)
            kept = records[~lost]
            yield bucket.nothing(), records[lost]
        yield kept, bucket.nothing()


def count_duplicates(
    design: TableDesign, batches: Iterator[pa.RecordBatch], scratch: Path
) -> tuple[int, list[Row]]:
    """Return how many rows the engine would merge away, and a few of their keys.

    The batches hold at least the key and partition columns.
    """
    if not design.merge_key:
        return 0, []
    names = list(dict.fromkeys(design.merge_key + design.partition_columns))
    # Symbols as plain text: each batch would otherwise carry its whole dictionary to the file.
    types = (design.type_of(name).arrow for name in names)
    plain = (pa.string() if pa.types.is_dictionary(kind) else kind for kind in types)
    schema = pa.schema(zip(names, plain, strict=True))
    with spill_folder(scratch) as folder:
        folder.mkdir(parents=True)
        spill, copy_path = Spill(folder, KEY_WORDS), str(folder / "keys")
        with pa.OSFile(copy_path, "wb") as file, pa.ipc.new_stream(file, schema) as copy:
            for rows in batches:
                spill.add(np.column_stack(key_words(design, rows, design.merge_key)))
                copy.write_batch(rows.select(names).cast(schema))
        total = 0
        wanted: set[int] = set()
        for _, lost in merged(spill, design.keeps_first):
            total += len(lost)
            wanted.update(np.unique(key_of(lost))[: EXAMPLES - len(wanted)].tolist())
        with pa.OSFile(copy_path) as file:
            found = find_rows(
                design,
                pa.ipc.open_stream(file),
                lambda rows: key_words(design, rows, design.merge_key)[0],
                wanted,
                design.merge_key,
            )
    return total, list(found.values())
