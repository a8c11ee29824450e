"""Compares two streams of typed rows in any order, counting duplicates, in bounded memory."""

from ddbmigrate.comparison.differences import Batches, Comparison, RowExample, compare
from ddbmigrate.comparison.keys import count_duplicates

__all__ = ["Batches", "Comparison", "RowExample", "compare", "count_duplicates"]
