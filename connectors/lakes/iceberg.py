"""Iceberg tables are read through `pyiceberg`, which applies deletes by position. No catalog is asked."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from pyarrow import fs

from ddbmigrate.connectors.access import import_extra
from ddbmigrate.connectors.lakes.recognition import ICEBERG, METADATA_FILE, Lake
from ddbmigrate.connectors.lakes.source import WHOLE_TABLE, LakeFile, Partition, library_faults
from ddbmigrate.mappings.errors import SourceError
from ddbmigrate.mappings.units import listed


class IcebergSnapshot:
    kind = ICEBERG
    reads_by_file = True

    def __init__(self, lake: Lake, bucket: Mapping[str, Any] | None) -> None:
        tables = import_extra("pyiceberg.table", "iceberg")
        self._arrow = import_extra("pyiceberg.io.pyarrow", "iceberg")
        serializers = import_extra("pyiceberg.serializers", "iceberg")
        self._opened_with = lake, bucket
        self._root, self._written_at = lake.root, ""
        self._filesystem = fs.LocalFileSystem() if bucket is None else fs.S3FileSystem(**bucket)
        # The table's own properties may name an endpoint or code to run, so they are not used to open it.
        self._io = self._arrow.PyArrowFileIO()
        self._io.new_input = self._input_file
        with library_faults(ICEBERG, lake.root):
            path = posixpath.join(lake.root, "metadata", _current_metadata(lake))
            self._metadata = serializers.FromInputFile.table_metadata(self._input_file(path))
            self._written_at = _without_scheme(self._metadata.location).rstrip("/")
            self._scan = tables.DataScan(self._metadata, self._io)
            self.schema = self._arrow.schema_to_pyarrow(self._scan.projection(), include_field_ids=False)
        # Once the partitioning has changed, a rewrite moves rows between partitions, so there is one slice.
        specs = self._metadata.partition_specs
        self.partitioning = ", ".join(str(key) for key in specs[0].fields) if len(specs) == 1 else ""

    def __reduce__(self) -> tuple[Any, ...]:
        return IcebergSnapshot, self._opened_with

    def _input_file(self, location: str) -> Any:
        """Open a file under this table's own root, since a copied table still names the original's."""
        path = _without_scheme(location)
        if self._written_at and path.startswith(f"{self._written_at}/"):
            path = self._root + path.removeprefix(self._written_at)
        return self._arrow.PyArrowFile(location, path, self._filesystem)

    def partitions(self) -> dict[str, Partition]:
        spec, schema = self._metadata.spec(), self._metadata.schema()
        found: dict[str, Partition] = {}
        for task in reversed(list(self._scan.plan_files())):  # the newest manifests come first
            file = task.file
            name = spec.partition_to_path(file.partition, schema) if self.partitioning else WHOLE_TABLE
            mark = " ".join([file.file_path, *sorted(delete.file_path for delete in task.delete_files)])
            rows = None if task.delete_files else file.record_count
            found.setdefault(name, Partition()).append(LakeFile(mark, file.file_size_in_bytes, rows, task))
        return found

    def batches(self, files: Sequence[LakeFile], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        scan = self._arrow.ArrowScan(
            self._metadata, self._io, self._scan.projection().select(*columns), self._scan.row_filter
        )
        for file in files:  # one at a time, since the library reads ahead without bound
            yield from scan.to_record_batches([file.locator])


def _without_scheme(location: str) -> str:
    return location.partition("://")[2] or location.removeprefix("file:")


def _current_metadata(lake: Lake) -> str:
    """Return the metadata file of the highest version, unless only the catalog can know the current one."""
    versions: dict[int, list[str]] = {}
    for name in lake.log_files:
        if match := METADATA_FILE.fullmatch(name):
            versions.setdefault(int(match[1]), []).append(name)
    # Two of the last version are a commit that failed, and two of the first a table that was made again.
    for rivals in (versions[max(versions)], versions.get(0, [])):
        if len(rivals) > 1:
            raise SourceError(
                f"several metadata files have one version, so the current one is not clear: {listed(rivals)}",
                lake.root,
                "Ask the catalog for the table's metadata location, and give that file as the source.",
            )
    return versions[max(versions)][0]
