"""Finding and deleting rows that are spread over many files."""

import pyarrow as pa
import pytest

from ddbmigrate.connectors.stage import parquet
from ddbmigrate.connectors.target import Between
from ddbmigrate.mappings.design import WHOLE_TABLE
from ddbmigrate.mappings.errors import TransientError
from tests.contract.samples import multiset
from tests.contract.tables import MONDAY, append, created, held, ticks, tuples
from tests.stage.looking import leftovers

ROWS = [(MONDAY, f"S{seq % 4}", seq, seq / 2) for seq in range(30)]


@pytest.fixture(params=["OLAP", "PKEY"])
def design(request, stage, monkeypatch):
    """Files of three rows, in row groups of one."""
    monkeypatch.setattr(parquet, "BATCH_BYTES", 1)
    design = created(stage, ticks(engine=request.param))
    for start in range(0, len(ROWS), 3):
        append(stage, design, ROWS[start : start + 3])
    return design


def keys_of(design, numbers):
    return pa.record_batch({"seq": pa.array(numbers, design.type_of("seq").arrow)})


@pytest.mark.parametrize("numbers", [[29], [0, 1, 2, 7, 14, 28, 99], range(0, 100, 2)])
def test_few_keys_or_more_than_a_file_has_rows(stage, design, numbers):
    keys = keys_of(design, numbers)
    found = tuples(stage.find(design, WHOLE_TABLE, keys, design.names))
    assert multiset(found) == multiset(row for row in ROWS if row[2] in numbers)
    stage.delete(design, WHOLE_TABLE, keys)
    assert held(stage, design) == multiset(row for row in ROWS if row[2] not in numbers)


@pytest.mark.parametrize("lowest", [0, 14, 15, 29, 30])
def test_rows_from_a_value_on(stage, design, lowest):
    found = tuples(stage.find(design, WHOLE_TABLE, Between("seq", lowest), design.names))
    assert multiset(found) == multiset(ROWS[lowest:])


def test_a_deletion_that_a_write_overtakes_changes_nothing(root, stage, design, monkeypatch):
    write, late = parquet.write, (MONDAY, "S9", 1, 0.0)

    def overtaken(*arguments):
        monkeypatch.setattr(parquet, "write", write)
        append(stage, design, [late])
        return write(*arguments)

    monkeypatch.setattr(parquet, "write", overtaken)
    with pytest.raises(TransientError):
        stage.delete(design, WHOLE_TABLE, keys_of(design, [1]))
    assert (held(stage, design), leftovers(root)) == (multiset([*ROWS, late]), [])
