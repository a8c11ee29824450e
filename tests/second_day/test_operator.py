"""The operator finds nothing, and finds something as soon as one of the five rules is switched off."""

import pytest

from ddbmigrate.connectors.dolphindb.target import ServerTarget
from ddbmigrate.connectors.mysql.database import MySql
from ddbmigrate.jobs.reconcile import recognition
from ddbmigrate.jobs.verify.accounts import Expectation
from ddbmigrate.journal import losses
from ddbmigrate.mappings.records import replace
from tests.second_day.model import Operator, play


@pytest.fixture
def operate(forks, server, mariadb):
    return lambda sequences, **choices: play(
        sequences, forks=forks, server=server, mariadb=mariadb, **choices
    )


@pytest.mark.parametrize("kind", sorted(set(Operator.kinds)))
def test_no_sequence_loses_doubles_or_misses_a_row(operate, kind):
    operate(5, kinds=[kind])


def test_it_notices_a_loss_without_a_decision(operate, monkeypatch):
    monkeypatch.setattr(losses, "judge", lambda found, *_: [replace(each, fate="removed") for each in found])
    with pytest.raises(AssertionError, match=r"rows are lost|over half of the table went unasked"):
        operate(60, kinds=["files"], edits=["shrink", "empty"], verbs=["sync"])


def test_it_notices_a_slice_that_is_not_known_by_its_rows(operate, monkeypatch):
    monkeypatch.setattr(recognition, "recognise", lambda *_: [])
    with pytest.raises(AssertionError, match="rows are doubled"):
        operate(
            60,
            kinds=["files"],
            edits=["move", "compress"],
            verbs=["sync"],
            decisions=[{"keep_deleted": True}],
        )


def test_it_notices_a_record_that_stays_behind(operate, monkeypatch):
    monkeypatch.setattr(ServerTarget, "keeps_records", False)
    with pytest.raises(AssertionError, match="the record did not travel"):
        operate(60, kinds=["kdb"], targets=["server"], edits=["add"], verbs=["sync"], kills=0)


def test_it_notices_a_verify_that_excuses_rows(operate, monkeypatch):
    monkeypatch.setattr(Expectation, "account_for", lambda _, key, check: replace(check, extra=0))
    with pytest.raises(AssertionError, match=r"verify calls a wrong table equal|verify missed"):
        operate(60, kinds=["files"], edits=["add", "remove"], verbs=["sync"], decisions=[{}])


def test_it_notices_a_cursor_without_checksums(operate, monkeypatch):
    monkeypatch.setattr(MySql, "syntax", replace(MySql.syntax, row_hash=lambda _: "CRC32('')"))
    with pytest.raises(AssertionError, match="it ended well, and the target lacks"):
        operate(60, kinds=["keyed mysql"], edits=["correct"], verbs=["sync"], decisions=[{}], kills=0)
