"""This package reads Delta and Iceberg tables at their current snapshot."""

from collections.abc import Mapping
from typing import Any

from ddbmigrate.connectors.lakes.recognition import DELTA, Lake, refusal
from ddbmigrate.connectors.lakes.source import LakeSource
from ddbmigrate.connectors.source import Source


def open_lake(lake: Lake, address: str, bucket: Mapping[str, Any] | None) -> Source:
    """Open a table. `bucket` holds the arguments of `pyarrow.fs.S3FileSystem`, or is None on disk."""
    if not lake.is_readable:
        raise refusal(lake.kind, address)
    if lake.kind == DELTA:
        from ddbmigrate.connectors.lakes.delta import DeltaSnapshot

        return LakeSource(address, DeltaSnapshot(lake, bucket))
    from ddbmigrate.connectors.lakes.iceberg import IcebergSnapshot

    return LakeSource(address, IcebergSnapshot(lake, bucket))
