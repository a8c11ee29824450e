"""arrow-odbc, which fetches the next batch while the last is passed on."""

from pathlib import Path

import arrow_odbc
import pyarrow as pa
from pyarrow import parquet

_BATCH_ROWS = 65_535


def _batches(source: str) -> arrow_odbc.BatchReader:
    connection = arrow_odbc.connect(source.removeprefix("odbc:"))
    return connection.read_arrow_batches(
        "SELECT * FROM orders", batch_size=_BATCH_ROWS, fetch_concurrently=True
    )


def load(source: str, target: dict) -> int:
    from benchmarks.peers.sdk import Inserter

    inserter = Inserter(target)
    return sum(inserter.insert(pa.table(batch)) for batch in _batches(source))


def to_parquet(source: str, target: str) -> int:
    batches, rows = _batches(source), 0
    Path(target).mkdir()
    with parquet.ParquetWriter(Path(target, "0.parquet"), batches.schema, use_dictionary=["sym"]) as file:
        for batch in batches:
            file.write_batch(batch)
            rows += len(batch)
    return rows
