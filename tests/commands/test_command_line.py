"""What only the installed command shows: help, JSON, exit codes, the terminal and secrets."""

import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ddbmigrate
from ddbmigrate.cli.commands import cli
from tests.commands.ticks import ALL_SIZES
from tests.destinations import COMMAND, command, command_json


@pytest.mark.parametrize("name", cli.commands)
def test_each_command_has_an_example_and_a_function(name):
    assert f"  ddbmigrate {name}" in command(name, "--help").stdout
    assert callable(getattr(ddbmigrate, name))


def test_help_imports_nothing_heavy():
    timings = subprocess.run(
        [sys.executable, "-X", "importtime", COMMAND, "--help"], capture_output=True, text=True
    )
    assert "Example" in timings.stdout
    assert not re.search(r"\| +(numpy|pyarrow|duckdb|rich)$", timings.stderr, re.MULTILINE)


def test_every_option_that_a_message_suggests_exists():
    known = {name for found in cli.commands.values() for option in found.params for name in option.opts}
    root = Path(__file__).parents[2]
    code = "".join(
        path.read_text()
        for part in ("migrate", "connectors", "mappings")
        for path in (root / part).rglob("*.py")
    )
    # --noent is xmllint's
    assert set(re.findall(r"(?<![\w(-])--[a-z][a-z-]+[a-z]\b", code)) - {"--help", "--noent"} <= known


def test_results_and_errors_as_json(hdb, on_stage):
    (table,) = command_json("inspect", hdb, "--rows", 1)["tables"]
    assert (table["rows"], table["slices"]) == (7, 3)
    assert table["first_rows"] == [
        {"date": "2024-01-01", "sym": "AAPL", "time": "01:00:00.000000000", "size": "10"}
    ]
    assert command_json("load", hdb, on_stage.address)["rows"] == 7
    assert command_json("status", on_stage.address)["tables"][0]["state"] == "done"
    on_stage.delete("trade", 0)
    assert command_json("verify", hdb, on_stage.address, expect=4)["tables"][0]["missing"] == 1
    assert (
        command_json("load", hdb, on_stage.address, "--table", "trades", expect=2)["error"]["code"] == "usage"
    )
    kdb = {row["source"]: row["target"] for row in command_json("types", "kdb")["tables"]["kdb"]}
    assert (kdb["timespan"], kdb["guid"], kdb["datetime"]) == ("NANOTIME", "UUID", "TIMESTAMP")


def test_no_password_reaches_output_log_or_journal(hdb, tmp_path, on_server):
    log = tmp_path / "run.log"
    wrong = on_server.address.replace("123456", "s3cr/et")
    runs = [
        command("load", hdb, on_server.address, "--log", log, "--json"),
        command("load", hdb, wrong, "--log", log, "--state", tmp_path / "other", expect=1),
        command("load", hdb, on_server.address, wrong, expect=2),
        command("status"),
    ]
    written = b"".join(path.read_bytes() for path in [log, *on_server.journal().parent.glob("journal*")])
    said = "".join(run.stdout + run.stderr for run in runs) + written.decode("latin-1")
    assert "wrote 4 rows" in said and "123456" not in said and "s3cr" not in said


@pytest.mark.parametrize(("answer", "code"), [("y", 0), ("n", 1)])
def test_a_terminal_is_shown_the_layout_asked_once_and_shown_progress(hdb, on_stage, answer, code):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    child = subprocess.Popen(
        [COMMAND, "load", hdb, on_stage.address], stdin=theirs, stderr=theirs, env=environment
    )
    os.close(theirs)
    os.write(ours, f"{answer}\n".encode())
    screen = b""
    try:
        while chunk := os.read(ours, 4096):
            screen += chunk
    except OSError:  # how a terminal says that the other side has gone
        pass
    os.close(ours)
    assert child.wait() == code
    assert b"NANOTIME" in screen and b"TSDB" in screen and screen.count(b"Go ahead?") == 1
    assert b"rows/s" in screen
    assert on_stage.tables() == [] if code else on_stage.values("trade", "size") == ALL_SIZES


def test_the_doctor_exits_0_on_a_sound_server_and_1_on_none(on_server):
    assert "No check failed" in command("doctor", on_server.address, "--self-test").stdout
    assert on_server.server.databases() == []
    command("doctor", on_server.address.replace("123456", "wrong"), expect=1)


@pytest.mark.parametrize(("typed", "offered"), [("ver", "plain,verify"), ("load --mo", "plain,--mode")])
def test_the_shell_completes_commands_and_options(typed, offered):
    asked = {"COMP_WORDS": f"ddbmigrate {typed}", "COMP_CWORD": str(len(typed.split()))}
    done = command(env=os.environ | asked | {"_DDBMIGRATE_COMPLETE": "bash_complete"})
    assert done.stdout.split() == [offered]


def test_an_empty_address_is_not_taken_for_this_folder(hdb, tmp_path):
    (here := tmp_path / "here").mkdir()
    (here / "a.csv").write_text("id\n1\n")
    assert "the source is empty" in command("load", "", tmp_path / "stage", cwd=here, expect=2).stderr
    assert "the target is empty" in command("load", hdb, "", cwd=here, expect=2).stderr


def test_a_load_imports_no_reader_of_another_source(tmp_path):
    (tmp_path / "t.csv").write_text("id,name\n1,a\n")
    arguments = [sys.executable, "-X", "importtime", COMMAND, "load", tmp_path / "t.csv", tmp_path / "stage"]
    imported = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert "files.formats.delimited" in imported
    assert not re.findall(
        r"kdb\.storage|jobs\.sync|\| +(?:pandas\.core|duckdb|numba|rich|tarfile|yaml)$", imported, re.M
    )
