import datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ddbmigrate
from ddbmigrate import SourceError, StateError, UndecidedError, UsageError
from ddbmigrate.connectors.stage.target import Stage
from ddbmigrate.journal.database import Journal
from ddbmigrate.mappings.errors import Interrupted
from ddbmigrate.writing.coordinator import Coordinator

CSV = "FROM USER VOLUME USING CSV"
HEADED = f"{CSV} OPTIONS ('header' = 'true')"
TABLE = "CREATE TABLE t (id BIGINT, code STRING)"


def files_left():
    return [row[0] for row in ddbmigrate.sql("LIST USER VOLUME").rows]


def test_a_first_use_and_every_write_mode(run, destination):
    Path("a.csv").write_text("id,sym,price,at\n1,000001,1.50,2024-03-01 09:30:00.123456\n2,,2.5,\n")
    Path("b.csv").write_text("price,ID,sym,at\n3.5,3,B,2024-04-02 10:00:00\n")
    first = run(f"""
        PUT 'a.csv', 'b.csv' TO USER VOLUME SUBDIRECTORY 'march';
        SELECT * {HEADED} FILES ('march/a.csv') LIMIT 5;
        CREATE TABLE fills (id INT, sym VARCHAR(10) COMMENT 'ticker', price DECIMAL(10, 2), `at` TIMESTAMP);
        COPY INTO fills {HEADED} FILES ('march/a.csv');
        SELECT COUNT(*) FROM fills""")
    _, preview, _, copied, count = first.statements
    assert [row[:3] for row in preview.rows] == [[1, "000001", 1.5], [2, None, 2.5]]
    assert copied.rows == [["march/a.csv", "SUCCESS", 2, None]]
    assert (count.columns, count.rows) == (["count(*)"], [[2]])
    assert destination.values("fills", "at") == [datetime.datetime(2024, 3, 1, 9, 30, 0, 123456), None]

    appended = run(f"COPY INTO fills {HEADED} SUBDIRECTORY 'march'")
    assert [row[1:3] for row in appended.rows] == [["SKIPPED", 0], ["SUCCESS", 1]]
    assert destination.bag("fills", "id", "sym") == {(1, "000001"): 1, (2, None): 1, (3, "B"): 1}

    design = run("DESC TABLE fills").rows
    assert design[1:3] == [["sym", "STRING", "ticker"], ["price", "DECIMAL64(2)", None]]
    for name, ids in (("b", [3]), ("a", [1, 2]), ("a", [1, 2])):
        run(f"COPY OVERWRITE fills {HEADED} FILES ('march/{name}.csv')")
        assert destination.values("fills", "id") == ids
        assert run("DESC fills").rows == design

    run(f"TRUNCATE TABLE fills; COPY INTO fills {HEADED} REGEXP '.*[.]csv'")
    assert destination.values("fills", "id") == [1, 2, 3]
    assert run("SELECT sum(price), max(sym) FROM public.FILLS").rows == [["7.50", "B"]]
    assert [row[0] for row in run("SHOW TABLES").rows] == ["fills"]

    run("DROP TABLE fills; CREATE TABLE fills (a STRING, b STRING, c STRING, d STRING)")
    run(f"COPY INTO fills {HEADED} FILES ('march/a.csv')")
    assert destination.values("fills", "c") == ["1.50", "2.5"]


def test_a_file_is_known_by_its_content(staged, on_stage, put):
    put("a.csv", "1,x\n")
    staged(f"{TABLE}; COPY INTO t {CSV}")
    put("a.csv", "1,x\n")
    assert staged(f"COPY INTO t {CSV} FILES ('./a.csv')").rows[0][1] == "SKIPPED"
    with pytest.raises(StateError, match="other options or another query"):
        staged(f"COPY INTO t FROM (SELECT f0 + 1, f1 {CSV})")
    put("a.csv", "2,y\n")
    with pytest.raises(StateError, match="content has changed"):
        staged(f"COPY INTO t {CSV} PURGE = TRUE")
    assert (on_stage.values("t", "id"), files_left()) == ([1], ["a.csv"])
    staged(f"COPY INTO t {CSV} FORCE = TRUE; COPY INTO t {CSV}")
    assert on_stage.values("t", "id") == [1, 2]
    assert staged("SELECT file, rows_loaded FROM load_history('t')").rows == [["a.csv", 1]] * 2


def test_a_bad_file_aborts_or_is_passed_over_and_is_never_purged(run, destination, put):
    for name, text in {
        "a": "1,x\n",
        "b": "2,y\nthree,z\n",
        "c": "4,w\n5\n",
        "d": "6,v\n",
        "e": "7,u,u\n",
    }.items():
        put(f"{name}.csv", text)
    run(TABLE)
    with pytest.raises(UndecidedError, match=r"b\.csv, row 2: three"):
        run(f"COPY INTO t {CSV} FILES ('a.csv', 'b.csv') PURGE = TRUE")
    assert (run("SELECT COUNT(*) FROM t").rows, len(files_left())) == ([[0]], 5)
    result = run(f"COPY INTO t {CSV} PURGE = TRUE ON_ERROR = CONTINUE")
    assert [row[1] == "SUCCESS" for row in result.rows] == [True, False, False, True, False]
    assert "line 2" in result.rows[2][3] and "3 columns" in result.rows[4][3]
    assert (result.exit_code, destination.values("t", "id")) == (5, [1, 6])
    assert files_left() == ["b.csv", "c.csv", "e.csv"]


def test_purge_keeps_a_file_whose_rows_were_set_aside(staged, on_stage, put):
    put("a.csv", "1,x\n")
    put("b.csv", "2,y\nthree,z\n")
    assert staged(f"{TABLE}; COPY INTO t {CSV} PURGE = TRUE", reject="unparsable").exit_code == 5
    assert staged(f"COPY INTO t {CSV} PURGE = TRUE").exit_code == 5
    assert (on_stage.values("t", "id"), files_left()) == ([1, 2], ["b.csv"])


def test_purge_keeps_a_file_that_was_replaced_during_the_load(staged, put):
    def start(phase, rows):
        if phase == "Loading":
            put("a.csv", "2,y\n")

    put("a.csv", "1,x\n")
    progress = SimpleNamespace(start=start, advance=lambda rows: None)
    _, copied = staged(f"{TABLE}; COPY INTO t {CSV} PURGE = TRUE", progress=progress).statements
    assert "a.csv is not purged, since it changed during the load" in copied.notes
    assert files_left() == ["a.csv"]


def test_rows_lost_behind_the_journal_stop_a_skip_and_a_purge(on_server, put):
    put("a.csv", "1,x\n")
    ddbmigrate.sql(f"{TABLE}; COPY INTO t {CSV}", target=on_server.address)
    on_server.empty("t")
    with pytest.raises(StateError, match="emptied"):
        ddbmigrate.sql(f"COPY INTO t {CSV} PURGE = TRUE", target=on_server.address)
    assert files_left() == ["a.csv"]


@pytest.mark.parametrize("rows", [CSV, f"FROM (SELECT * {CSV})", f"FROM (SELECT DISTINCT * {CSV})"])
def test_an_interrupted_copy_continues(staged, on_stage, put, monkeypatch, rows):
    put("a.csv", "1,x\n2,y\n")
    put("b.csv", "3,x\n4,z\n")
    staged(f"{TABLE} PARTITIONED BY (code)")
    commit = Coordinator.commit

    def stop_at_y(self, key, *stored):
        commit(self, key, *stored)
        if key == "y":
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Coordinator, "commit", stop_at_y)
        staged(f"COPY INTO t {rows} PURGE = TRUE", jobs=1)
    assert (on_stage.values("t", "id"), len(files_left())) == ([1, 2, 3], 2)
    staged(f"COPY INTO t {rows} PURGE = TRUE")
    assert (on_stage.values("t", "id"), files_left()) == ([1, 2, 3, 4], [])


def test_a_copy_says_that_a_removed_file_was_loaded_in_part(staged, on_stage, put, monkeypatch):
    put("a.csv", "".join(f"{n},c{n}\n" for n in range(40)))
    staged(f"{TABLE} PARTITIONED BY (code)")
    commit = Coordinator.commit

    def stop(self, *written):
        commit(self, *written)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Coordinator, "commit", stop)
        patch.setattr("ddbmigrate.jobs.load.routes.CHECKED_WHOLE_BYTES", 0)  # sorted in memory
        staged(f"COPY INTO t {CSV}", jobs=2)
    loaded = on_stage.values("t", "id")
    staged("REMOVE USER VOLUME FILE 'a.csv'")
    put("b.csv", "100,x\n")
    assert "only part of a.csv" in " ".join(staged(f"COPY INTO t {CSV}").statements[0].notes)
    assert 0 < len(loaded) < 40 and on_stage.values("t", "id") == [*loaded, 100]


def test_a_failed_overwrite_leaves_the_rows(run, destination, put):
    put("a.csv", "1,x\n")
    put("b.csv", "two,y\n")
    run(f"{TABLE}; COPY INTO t {CSV} FILES ('a.csv')")
    for ending in ("", "ON_ERROR = CONTINUE"):
        with pytest.raises(UndecidedError):
            run(f"COPY OVERWRITE t {CSV} FILES ('b.csv') {ending}")
    assert (destination.tables(), destination.values("t", "id")) == (["t"], [1])


def test_a_partition_is_filled_and_overwritten_alone(run, destination, put):
    put("a.csv", "1,x\n")
    put("b.csv", "2,y\n")
    run(f"CREATE TABLE other (a INT PRIMARY KEY); {TABLE} PARTITIONED BY (day DATE)")
    for day in (1, 2):
        run(f"COPY INTO t PARTITION (day = '2024-03-0{day}') {CSV} FILES ('a.csv')")
    run(f"COPY OVERWRITE t PARTITION (day = DATE '2024-03-02') {CSV} FILES ('b.csv')")
    first, second = datetime.date(2024, 3, 1), datetime.date(2024, 3, 2)
    assert destination.bag("t", "id", "day") == {(1, first): 1, (2, second): 1}
    again = run(f"COPY INTO t PARTITION (day = '2024-03-02') {CSV}")
    assert [row[1] for row in again.rows] == ["SUCCESS", "SKIPPED"]
    assert run("TRUNCATE t; SELECT COUNT(*) FROM t").rows == [[0]]


def test_queries_fill_by_position(run, destination, put):
    put("in/a.csv", "x,1\nx,2\n")
    put("in/b.csv", "x,3\ny,4\n")
    put("names.json", '[{"code": "x", "name": "ex"}]')
    scan = "FROM USER VOLUME (code STRING, n INT) USING CSV SUBDIRECTORY 'in'"
    copied = run(f"{TABLE}; COPY INTO t FROM (SELECT n::bigint * 10, upper(code) {scan} WHERE n > 1)")
    assert [row[2] for row in copied.rows] == [1, 2]
    assert destination.bag("t", "id", "code") == {(20, "X"): 1, (30, "X"): 1, (40, "Y"): 1}
    run(f"COPY OVERWRITE t FROM (SELECT sum(n), min(code) {scan})")
    assert destination.bag("t", "id", "code") == {(10, "x"): 1}
    joined = f"(SELECT n, name {scan} a JOIN USER VOLUME USING JSON FILES ('names.json') b USING (code))"
    run(f"TRUNCATE t; COPY INTO t FROM {joined}; COPY INTO t FROM {joined}")
    assert destination.bag("t", "id", "code") == {(1, "ex"): 1, (2, "ex"): 1, (3, "ex"): 1}


def test_a_primary_key_keeps_the_newest_row(run, destination, put):
    put("a.csv", "1,x\n2,y\n")
    put("b.csv", "2,z\n")
    run(f"CREATE TABLE t (id BIGINT, code STRING, PRIMARY KEY (id)); COPY INTO t {CSV} FILES ('a.csv')")
    run(f"COPY INTO t {CSV}")
    assert destination.bag("t", "id", "code") == {(1, "x"): 1, (2, "z"): 1}


def test_an_empty_table_is_laid_out_for_its_first_large_load(run, destination, put, monkeypatch):
    count = 250_000
    days = (np.arange(count) // 100_000 * 40).astype("datetime64[D]")
    pq.write_table(
        pa.table({"id": np.arange(count), "gone": pa.nulls(count, pa.date32()), "day": days}), "big"
    )
    put("big.parquet", Path("big").read_bytes())
    run("CREATE TABLE t (id BIGINT, gone DATE, day DATE); COPY INTO t FROM USER VOLUME USING PARQUET")
    described = run("DESC t").statements[0]
    assert [row[0] for row in described.rows] == ["id", "gone", "day"]
    assert described.notes[0].endswith("on day")
    assert np.array_equal(np.sort(destination.rows("t")["id"]), np.arange(count))

    read, seen = Stage.read, []
    monkeypatch.setattr(Stage, "read", lambda *given: (seen.append(rows) or rows for rows in read(*given)))
    assert run("SELECT count(1) AS n FROM t").rows == [[count]] and not seen
    assert len(run("SELECT * FROM t LIMIT 5").rows) == 5 and len(seen) <= 1
    shown = run("SELECT id FROM t", max_rows=7).statements[0]
    assert (len(shown.rows), shown.is_cut_off) == (7, True)


def test_copy_into_a_table_that_load_made(run, destination, put):
    put("old/a.csv", "id,code\n1,x\n")
    put("new.csv", "2,y\n")
    ddbmigrate.load("volume:user://~/old", destination.address, as_name="t")
    run(f"COPY INTO t {CSV} FILES ('new.csv')")
    assert destination.bag("t", "id", "source_file") == {(1, "a.csv"): 1, (2, "new.csv"): 1}


def test_a_column_without_a_place_is_refused(staged, put):
    put("a.csv", "code,id,extra\nx,1,2\n")
    put("b.csv", "code,number\nx,1\n")
    staged(TABLE)
    for name, column in (("a", "extra"), ("b", "number")):
        with pytest.raises(SourceError, match=f"'{column}' has no place"):
            staged(f"COPY INTO t {HEADED} FILES ('{name}.csv')")


@pytest.mark.parametrize(
    "statement", ["TRUNCATE t", "DROP TABLE t", f"COPY OVERWRITE t {CSV} FILES ('b.csv')"]
)
def test_removals_respect_a_refusal_and_another_run(staged, on_stage, put, statement):
    put("a.csv", "1,x\n")
    staged(f"{TABLE}; COPY INTO t {CSV}")
    put("b.csv", "2,y\n")
    with pytest.raises(Interrupted):
        staged(statement, confirm=lambda removal: "1 row" not in removal)
    other = Journal(on_stage.journal(), on_stage.journal().parent, "")
    other.claim(["t"])
    with pytest.raises(StateError, match="another run"):
        staged(statement)
    other.close()
    assert on_stage.values("t", "id") == [1]


def test_declared_types_and_partitions(run):
    run("""CREATE TABLE sales.t (`order` TINYINT, b CHAR(3), c TIMESTAMP(3), d ARRAY<DOUBLE>, e BINARY,
        f MAP<STRING, ARRAY<INT>>, g NUMERIC(20, 4), h BIGINT) PARTITIONED BY (days(c), bucket(4, h))""")
    described = run("DESC sales.t").statements[0]
    types = ["CHAR", "STRING", "TIMESTAMP", "DOUBLE[]", "BLOB", "STRING", "DECIMAL128(4)", "LONG"]
    assert [row[1] for row in described.rows] == types
    assert described.notes == ["partitioned by VALUE(DATE) on c and HASH(LONG, 4) on h"]
    assert run("SELECT * FROM sales.t").statements[0].columns[0] == "order_"
    with pytest.raises(UsageError, match="already exists"):
        run("CREATE TABLE sales.T (a INT)")
    with pytest.raises(UsageError, match="there is no table"):
        run("DROP TABLE t")


def test_a_query_sees_what_it_joins_as_it_is_now(staged, on_stage, put):
    put("a.csv", "x\n")
    put("ids.csv", "one\n")
    rows = f"t FROM (SELECT b.f0, a.f0 {CSV} FILES ('a.csv') a, USER VOLUME USING CSV FILES ('ids.csv') b)"
    with pytest.raises(UndecidedError):
        staged(f"{TABLE}; COPY INTO {rows}")
    for verb, text in (("INTO", "01"), ("OVERWRITE", "02"), ("OVERWRITE", "03")):
        put("ids.csv", text)
        staged(f"COPY {verb} {rows}", accept="precision")
        assert on_stage.values("t", "id") == [int(text)]


def test_continue_does_not_hide_a_wrong_statement(staged, put):
    put("a.csv", "1,x\n")
    with pytest.raises(UsageError, match="nothing"):
        staged(f"{TABLE}; COPY INTO t FROM (SELECT nothing_, f1 {CSV}) ON_ERROR = CONTINUE")


def test_an_overwrite_that_stopped_between_its_renames_is_finished(staged, on_stage, put, monkeypatch):
    put("a.csv", "1,x\n")
    staged(f"{TABLE}; COPY INTO t {CSV}")
    put("a.csv", "2,y\n")
    rename = Stage.rename

    def rename_and_stop(*arguments):
        rename(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr(Stage, "rename", rename_and_stop)
        staged(f"COPY OVERWRITE t {CSV}")
    staged(f"COPY OVERWRITE t {CSV}")
    assert (on_stage.tables(), on_stage.values("t", "id")) == (["t"], [2])


def test_a_key_that_the_server_hides_is_remembered(on_server, put):
    def run(statements):
        return ddbmigrate.sql(statements, target=on_server.address).statements[-1]

    on_server.server.configure(primary_key_field=None)
    put("a.csv", "1,x,1\n1,y,1\n")
    put("b.csv", "1,x,2\n")
    run("CREATE TABLE t (id BIGINT, code STRING, n INT, PRIMARY KEY (id, code))")
    assert run("DESC t").notes[-1] == "one row is kept for each id, code"
    for _ in range(2):
        run(f"TRUNCATE t; COPY INTO t {CSV} FILES ('a.csv'); COPY INTO t {CSV}")
        assert on_server.bag("t", "code", "n") == {("x", 2): 1, ("y", 1): 1}
    run(f"COPY OVERWRITE t {CSV} FILES ('a.csv'); COPY INTO t {CSV}")
    assert on_server.bag("t", "code", "n") == {("x", 2): 1, ("y", 1): 1}


@pytest.mark.parametrize("source", ["", "/in", "/in/*.csv", "/in/a.csv"])
def test_a_file_that_load_brought_is_not_copied_again(staged, on_stage, put, source):
    put("in/a.csv", "id,code\n1,x\n")
    ddbmigrate.load(f"volume:user://~{source}", on_stage.address, as_name="t")
    put("in/b.csv", "id,code\n2,y\n")
    assert [row[1] for row in staged(f"COPY INTO t {HEADED}").rows] == ["SKIPPED", "SUCCESS"]
    with pytest.raises(StateError, match="has loaded it"):
        staged(f"COPY INTO t FROM (SELECT * {HEADED} FILES ('in/a.csv'))")
    put("in/a.csv", "id,code\n30,z\n")
    with pytest.raises(StateError, match="has loaded it"):
        staged(f"COPY INTO t {HEADED} PURGE = TRUE")
    assert (on_stage.values("t", "id"), len(files_left())) == ([1, 2], 2)
    staged(f"COPY INTO t {HEADED} FILES ('in/a.csv') FORCE = TRUE; COPY INTO t {HEADED}")
    assert on_stage.values("t", "id") == [1, 2, 30]


def test_rows_that_came_from_another_source_are_repeated_only_by_force(staged, on_stage, put):
    put("a.csv", "id,code\n1,w\n2,x\n3,y\n4,z\n")
    ddbmigrate.load("upload", on_stage.address, as_name="t", options={"format": "csv"})
    assert "already has rows of a.csv" in staged(f"COPY INTO t {HEADED}").statements[0].notes[-1]
    assert on_stage.values("t", "id") == [1, 2, 3, 4]
    staged(f"COPY INTO t {HEADED} FORCE = TRUE")
    assert on_stage.values("t", "id") == [1, 1, 2, 2, 3, 3, 4, 4]


def test_force_repeats_the_rows_of_a_table_that_no_journal_knows(run, destination, put):
    put("a.csv", "1,x\n")
    run(f"{TABLE}; COPY INTO t {CSV}")
    destination.lose_every_record()
    run(f"COPY INTO t {CSV}")
    assert destination.values("t", "id") == [1]
    run(f"COPY INTO t {CSV} FORCE = TRUE; COPY INTO t {CSV}")
    assert destination.values("t", "id") == [1, 1]


@pytest.mark.parametrize("command", [ddbmigrate.load, ddbmigrate.sync])
def test_a_file_that_was_copied_is_not_loaded_again_unasked(staged, on_stage, put, command):
    put("in/a.csv", "id,code\n1,x\n")
    ddbmigrate.load("volume:user://~/in", on_stage.address, as_name="t")
    put("in/b.csv", "id,code\n2,y\n")
    staged(f"COPY INTO t {HEADED}")
    settings = {"settle": 0} if command is ddbmigrate.sync else {}
    assert command("volume:user://~/in", on_stage.address, as_name="t", **settings).exit_code == 0
    assert on_stage.values("t", "id") == [1, 2]
