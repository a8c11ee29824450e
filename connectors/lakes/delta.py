"""Delta tables are read through `deltalake`, which applies deletion vectors and column mappings."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import dataset, fs

from ddbmigrate.connectors.access import import_extra
from ddbmigrate.connectors.lakes.recognition import DELTA, Lake
from ddbmigrate.connectors.lakes.source import WHOLE_TABLE, LakeFile, Partition, library_faults

_SETTINGS = {
    "access_key": "aws_access_key_id",
    "secret_key": "aws_secret_access_key",
    "session_token": "aws_session_token",
    "region": "aws_region",
    "anonymous": "aws_skip_signature",
    "force_virtual_addressing": "aws_virtual_hosted_style_request",
}


class DeltaSnapshot:
    kind = DELTA

    def __init__(self, lake: Lake, bucket: Mapping[str, Any] | None, version: int | None = None) -> None:
        deltalake = import_extra("deltalake", "delta")
        self._opened_with = lake, bucket
        place = lake.root if bucket is None else f"s3://{lake.root}"
        with library_faults(DELTA, lake.root):
            settings = None if bucket is None else _storage_options(bucket, lake.root.partition("/")[0])
            self._table = deltalake.DeltaTable(place, version, settings)
            self.schema = pa.schema(self._table.schema().to_arrow())
            self._keys: list[str] = self._table.metadata().partition_columns
        self.partitioning = ", ".join(self._keys)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeltaSnapshot, (*self._opened_with, self._table.version())

    def partitions(self) -> dict[str, Partition]:
        actions = pa.table(self._table.get_add_actions())
        wanted = ("path", "size_bytes", "num_records", "partition", "deletion_vector", "modification_time")
        actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
        protocol = self._table.protocol()  # it decides how the files are read, and so the order of their rows
        features = protocol.min_reader_version, sorted(protocol.reader_features or ())
        found: dict[str, Partition] = {}
        for file in actions.select([name for name in wanted if name in actions.schema.names]).to_pylist():
            values = {key: file["partition"][key] for key in self._keys}
            name = "/".join(f"{key}={_spelt(value)}" for key, value in values.items()) or WHOLE_TABLE
            deleted, rows = file.get("deletion_vector") or {}, file.get("num_records")
            rows = None if rows is None else rows - deleted.get("cardinality", 0)
            mark = f"{file['path']} {sorted(deleted.items())} {features}"
            locator = unquote(file["path"]), values
            found.setdefault(name, Partition()).append(LakeFile(mark, file["size_bytes"], rows, locator))
        return found

    @cached_property
    def _fragments(self) -> dict[str, Any] | None:
        """Return the data files by path, or None if only the library's own scan reads this table right."""
        lake, bucket = self._opened_with
        store = fs.LocalFileSystem() if bucket is None else fs.S3FileSystem(**bucket)
        try:
            files = self._table.to_pyarrow_dataset(
                filesystem=fs.SubTreeFileSystem(lake.root, store),
                parquet_read_options=dataset.ParquetReadOptions(coerce_int96_timestamp_unit="us"),
            )
        except import_extra("deltalake.exceptions", "delta").DeltaProtocolError:
            return None
        found = {fragment.path: fragment for fragment in files.get_fragments()}
        paths = map(unquote, pa.table(self._table.get_add_actions())["path"].to_pylist())
        return found if all(path in found and ":/" not in path for path in paths) else None

    @property
    def reads_by_file(self) -> bool:
        return self._fragments is not None

    def batches(self, files: Sequence[LakeFile], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        if self._fragments is None:
            predicate = " AND ".join(_equals(key, value) for key, value in files[0].locator[1].items())
            yield from pa.RecordBatchReader.from_stream(self._table.scan(list(columns), predicate or None))
            return
        for file in files:
            fragment = self._fragments[file.locator[0]]
            yield from fragment.to_batches(self.schema, list(columns), batch_readahead=1, use_threads=False)


def _spelt(value: object) -> str:
    return (
        "__HIVE_DEFAULT_PARTITION__" if value is None else str(value).replace("%", "%25").replace("/", "%2F")
    )


def _equals(column: str, value: object) -> str:
    name = '"' + column.replace('"', '""') + '"'
    if value is None:
        return f"{name} IS NULL"
    if isinstance(value, int):
        return f"{name} = {value}"
    return f"{name} = '" + str(value).replace("'", "''") + "'"


def _storage_options(bucket: Mapping[str, Any], bucket_name: str) -> dict[str, str]:
    options = {
        name: "true" if bucket[key] is True else bucket[key]
        for key, name in _SETTINGS.items()
        if bucket.get(key)
    }
    if host := bucket.get("endpoint_override"):
        host = f"{bucket_name}.{host}" if bucket["force_virtual_addressing"] else host
        options["aws_endpoint_url"] = f"{bucket['scheme']}://{host}"
        options["allow_http"] = str(bucket["scheme"] == "http").lower()
    return options
