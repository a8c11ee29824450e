import pytest

from ddbmigrate.mappings.design import WHOLE_TABLE
from ddbmigrate.mappings.records import replace
from tests.contract.samples import batch, multiset, tuples
from tests.contract.tables import ENGINE_KEYS, MONDAY, append, columns, created, every_type, held, ticks


@pytest.mark.parametrize("engine", ENGINE_KEYS)
def test_edge_values_of_every_type_come_back_exactly(target, engine):
    design, rows = every_type(engine)
    target.rehearse(design)
    created(target, design, rows)
    batches = list(target.read(design, WHOLE_TABLE))
    assert all(found.schema.equals(design.arrow_schema) for found in batches)
    assert multiset(tuples(batches)) == multiset(rows)
    assert target.describe("", "edges").columns == design.columns


def test_a_slice_of_a_batch_stores_only_its_own_rows(target):
    design, rows = every_type("TSDB")
    append(target, created(target, design), batch(design, rows)[3:12])
    assert held(target, design) == multiset(rows[3:12])


def test_columns_of_nothing_but_nulls(target):
    design, rows = every_type("OLAP")
    nulls = [(1, MONDAY, *[None] * (len(rows[0]) - 2))] * 2
    assert held(target, created(target, design, nulls)) == multiset(nulls)


def test_identical_rows_are_all_kept(target):
    rows = [(MONDAY, "A", 1, 1.5)] * 3
    design = created(target, ticks(engine="TSDB"), rows)
    assert append(target, design, rows) == 3
    assert held(target, design) == multiset(rows * 2)


def test_chosen_columns_come_in_the_order_asked(target):
    design = created(target, ticks(), [(MONDAY, "A", 1, 1.5)])
    assert tuples(target.read(design, WHOLE_TABLE, ["price", "sym"])) == [(1.5, "A")]


def test_iotany_is_written_and_read_as_its_own_type(target):
    fields = columns(id="INT", day="DATE", ts="TIMESTAMP", reading="DOUBLE")
    design = replace(every_type("IOTDB")[0], columns=fields, sort_columns=("id", "ts"), iotany="reading")
    rows = [(1, MONDAY, 5, 0.1), (2, MONDAY, 6, None)]
    assert held(target, created(target, design, rows)) == multiset(rows)
