"""Column rules and row filters apply a plan to values before they are converted."""

from ddbmigrate.rules.dialect import normalise
from ddbmigrate.rules.filters import RowFilter, beyond_partition, partition_filter
from ddbmigrate.rules.table import Rules

__all__ = ["RowFilter", "Rules", "beyond_partition", "normalise", "partition_filter"]
