"""A source that the core has never heard of gets every job."""

import time

import pytest

import ddbmigrate
from ddbmigrate.mappings.records import replace
from tests.toy_source import Notebook


class TornNotebook(Notebook):
    """Its last page cannot be read while rows are written."""

    is_torn = False

    def read(self, table, part, *arguments, **options):
        if self.is_torn and part.name == "c":
            raise ddbmigrate.SourceError("the page is torn", part.name)
        return super().read(table, part, *arguments, **options)


def test_it_loads_resumes_syncs_and_verifies(destination):
    book = TornNotebook({"a": [(1, "one"), (2, "two")], "b": [(3, "three")], "c": [(4, "four")]})

    def tear(_):
        book.is_torn = True
        return True

    with pytest.raises(ddbmigrate.SourceError, match="torn"):
        ddbmigrate.load(book, destination.address, confirm=tear, jobs=1)
    book.is_torn = False
    ddbmigrate.load(book, destination.address)
    assert destination.values("words", "id") == [1, 2, 3, 4]

    book.pages |= {"a": [(1, "uno"), (2, "two")], "d": [(5, "five")], "e": book.pages.pop("b")}
    assert not ddbmigrate.verify(book, destination.address).equal
    assert ddbmigrate.sync(book, destination.address).exit_code == 0
    assert destination.values("words", "word") == ["five", "four", "three", "two", "uno"]
    assert ddbmigrate.verify(book, destination.address).equal

    del book.pages["d"]
    assert ddbmigrate.sync(book, destination.address).exit_code == 3
    assert ddbmigrate.sync(book, destination.address, mirror_deletions=True).exit_code == 0
    assert destination.values("words", "id") == [1, 2, 3, 4]


@pytest.mark.parametrize(("reader_bytes", "most"), [(0, 3), (250 << 20, 1)])
def test_fewer_slices_are_read_at_once_where_a_read_holds_much(tmp_path, reader_bytes, most):
    reading, seen = set(), []

    class Heavy(Notebook):
        def table(self, name, wanted=None):
            table = super().table(name)
            slices = tuple(replace(each, size=2 << 20) for each in table.slices)
            return replace(table, slices=slices, reader_bytes=reader_bytes)

        def read(self, table, part, *arguments):
            reading.add(part.name)
            time.sleep(0.1)
            seen.append(len(reading))
            reading.remove(part.name)
            return super().read(table, part, *arguments)

    ddbmigrate.load(Heavy({str(n): [(n, "word")] for n in range(3)}), tmp_path / "stage", jobs=3)
    assert max(seen) == most
