"""A scope's rows fall into buckets by a hash. Buckets that are equal on both sides need no closer look."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from ddbmigrate.mappings.buffers import Mask, Numbers, Positions
from ddbmigrate.mappings.design import Key
from ddbmigrate.mappings.digests import Digest
from ddbmigrate.mappings.records import replace
from ddbmigrate.pipeline.multisets import hashes_of, only


class Sieve(Struct, frozen=True, eq=False):
    """This lets the rows of some buckets through. A scope that it does not list is one bucket, and passes."""

    columns: Sequence[str] = ()  # those that are compared
    key: Sequence[str] = ()  # those that choose a row's bucket
    passing: Mapping[Key | None, Mask] = {}  # for each bucket of a scope
    held_back: Mapping[Key | None, Digest] = {}  # the rows that both sides have

    def buckets_in(self, key: Key | None) -> int:
        return len(self.passing[key]) if key in self.passing else 1

    def _buckets(self, key: Key | None, rows: pa.RecordBatch) -> Positions:
        return (hashes_of([rows], self.key) % np.uint64(self.buckets_in(key))).astype(np.int64)

    def totals(self, key: Key | None, batches: Iterable[pa.RecordBatch]) -> Numbers:
        """Return two rows: the number of rows in each of a scope's buckets, and the sum of their hashes."""
        totals = np.zeros((2, self.buckets_in(key)), np.uint64)
        for rows in batches:
            buckets = self._buckets(key, rows)
            np.add.at(totals[0], buckets, np.uint64(1))
            np.add.at(totals[1], buckets, hashes_of([rows], self.columns))
        return totals

    def stops_all(self, key: Key | None) -> bool:
        return key in self.passing and not self.passing[key].any()

    def passes(self, key: Key | None, rows: pa.RecordBatch) -> Mask:
        if key not in self.passing or self.stops_all(key):
            return np.full(len(rows), key not in self.passing)
        return self.passing[key][self._buckets(key, rows)]

    def sift(self, key: Key | None, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for rows in () if self.stops_all(key) else batches:
            if (passes := self.passes(key, rows)).any():
                yield only(rows, passes)

    def equal_rows(self, key: Key | None) -> Digest:
        return self.held_back.get(key, Digest())

    def only(self, key: Key | None) -> "Sieve":
        """Return no more than is needed to sift one scope."""
        passing = {each: self.passing[each] for each in self.passing.keys() & {key}}
        return replace(self, passing=passing, held_back={key: self.equal_rows(key)})
