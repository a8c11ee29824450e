"""An operator changes a source and runs commands at random, and a plain model of the rows judges each."""

import dataclasses
import datetime as dt
import os
import random
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar
from unittest import mock

from hypothesis import HealthCheck, Phase, note, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

import ddbmigrate
from tests.chaos.faults import KILLED
from tests.chaos.processes import Command, wait_until
from tests.chaos.steps import Trap
from tests.destinations import ServerDestination, StageDestination
from tests.second_day.sources import TABLE, TOO_LARGE, Files, Kdb, MySql, Row, Volume, new_row

EDITS = ["add", "add", "grow", "correct", "shrink", "empty", "replace", "remove", "postpone", "bad value"]
EDITS += ["move", "copy", "merge", "compress", "readdress", "drop column"]
COMMANDS = ["sync"] * 6 + ["load", "append", "adopt", "overwrite", "repair", "replay"]
DECISIONS = [
    {},
    {},
    {"keep_deleted": True},
    {"mirror_deletions": True},
    {"mirror_deletions": True, "yes": True},
]
LAYOUTS = ["DATE:time", "MONTH:time", "HASH:sym:2", "none"]
STEPS = 6


class Operator(RuleBasedStateMachine):
    """A subclass gives it `forks`, a stand-in `server` and a `mariadb`. `commands` counts what was run."""

    kinds = ("files", "files", "untimed files", "keyed files", "volume", "kdb", "kdb", "mysql", "keyed mysql")
    targets = ("stage", "server")
    edits, decisions, verbs = EDITS, DECISIONS, COMMANDS
    kills = 0.25  # the share of commands that are killed
    commands: ClassVar = Counter()

    def __init__(self):
        super().__init__()
        self.stack, self.source = ExitStack(), None
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory(prefix="operator-")))
        homes = {f"XDG_{name}_HOME": str(self.folder / name) for name in ("STATE", "DATA", "CONFIG")}
        self.environment = self.stack.enter_context(mock.patch.dict(os.environ, homes)) and homes
        self.rows_made = self.slices_made = 0
        self.offered = Counter()  # every form of a row that a command has seen, and how often it came
        self.set_aside = Counter()  # the same with the rows that only a replay may bring
        self.required = Counter()  # by n, the rows that the target must go on holding
        self.noted = set()  # those of them whose note it must go on holding
        self.tolerated = set()  # those that the source has lost, and that no decision applies to
        self.renamed, self.copied, self.has_copied = set(), set(), False
        self.was_unrecorded = False  # then the table may since have been appended to, as someone else's
        self.may_mirror = self.may_keep = self.is_accepting = self.is_cut_off = self.is_unrecorded = False

    @initialize(number=st.integers(0, 2**64))
    def begin(self, number):
        self.commands["sequences", "begun"] += 1
        self.random = random.Random(number)
        choices = (self.kinds, self.targets, LAYOUTS, ["OLAP", "TSDB"])
        self.kind, target, layout, engine = map(self.random.choice, choices)
        note(f"{self.kind} to a {target}, {engine}, {layout}")
        self.is_keyed = self.kind.startswith("keyed")
        if self.kind.endswith("mysql"):
            self.source = MySql(self.mariadb)
            self.stack.callback(self.source.close)
        else:
            self.source = {"kdb": Kdb, "volume": Volume}.get(self.kind, Files)(self.folder)
        self.target = (
            ServerDestination(self.server) if target == "server" else StageDestination(self.folder / "stage")
        )
        for database in self.server.databases() if target == "server" else ():
            self.server.run(f'dropDatabase("dfs://{database}")')
        self.options = {"as_name": TABLE, "partition_by": layout, "engine": engine, "type": {"size": "SHORT"}}
        if self.kind == "untimed files":
            self.options["type"]["time"] = "STRING"
            self.options["partition_by"] = "none" if "time" in layout else layout
        if self.is_keyed:
            self.options |= {"engine": "PKEY", "primary_key": "n", "mode": "upsert"}
            self.options["partition_by"] = layout.replace("sym", "n")
        for _ in range(2):
            self.edit("add", 0)

    # The source

    def make_rows(self, name, count, size=1):
        self.rows_made += count
        numbers = range(self.rows_made - count, self.rows_made)
        rows = [new_row(n, self.source.day_of(name, n), size) for n in numbers]
        if not getattr(self.source, "has_note", True) or any(
            r.note is None for r in self.source.slices.get(name, ())
        ):
            rows = [row._replace(note=None) for row in rows]
        has_twins = not (self.is_keyed or self.source.is_live)
        return [row for row in rows for _ in range(1 + (has_twins and row.n % 4 == 0))]

    def edit(self, how, pick):
        source = self.source
        if how == "add":
            self.slices_made += 1
            return source.write(name := source.name_for(self.slices_made), self.make_rows(name, 6))
        name = sorted(source.slices)[pick % len(source.slices)]
        rows, others = source.slices[name], len(source.slices) > 1
        chosen = rows[pick % len(rows)].n if rows else None
        if how == "remove" and others and (name not in self.renamed or name in self.copied):
            source.remove(name)
        elif name in self.copied:
            return None
        elif how in ("grow", "bad value") and (how == "grow" or self.kind != "volume"):
            source.write(
                name, rows + self.make_rows(name, 1 + pick % 3, TOO_LARGE if how == "bad value" else 1)
            )
        elif how in ("move", "copy", "compress") and self.is_recognisable(name):
            self.rename(name, how)
        elif how == "merge" and self.kind.endswith("files"):
            self.merge(name, sorted(source.slices)[(pick + 1) % len(source.slices)])
        elif how == "readdress" and self.kind != "volume" and all(map(self.is_recognisable, source.slices)):
            source.move()
            self.renamed.update(source.slices)
        elif name in self.renamed or self.kind == "volume":  # COPY only ever adds
            return None
        elif how == "correct":
            source.write(name, [r._replace(price=r.price + 1) if r.n == chosen else r for r in rows])
        elif how == "postpone" and (self.is_keyed or source.is_live):
            source.write(
                name, [r._replace(time=r.time + dt.timedelta(3)) if r.n == chosen else r for r in rows]
            )
        elif how == "replace":
            source.write(name, self.make_rows(name, 3 + pick % 6))
        elif how == "shrink":
            source.write(name, [row for row in rows if row.n != chosen])
        elif how == "empty" and others and self.held():  # a table made with no values needs `widen`
            source.write(name, [])
        elif how == "drop column" and self.target.tables() and not self.renamed:
            getattr(source, "drop_note", lambda: None)()
            for each in set(source.slices) - self.copied if pick % 2 or source.is_live else [name]:
                source.write(each, [row._replace(note=None) for row in source.slices[each]])
        return None

    def is_recognisable(self, name):
        """Say whether the target has most of a slice's rows as they are, or none of them."""
        rows, held = self.source.slices[name], self.held()
        numbers = {row.n for row in rows}
        is_whole = all(row in rows for row in held if row.n in numbers)
        is_unchanged = (
            is_whole and not self.is_cut_off and self.required.keys() <= {row.n for row in self.rows()}
        )
        return is_unchanged and bool(self.wanted(rows))

    def rename(self, name, how):
        new = self.source.compress(name) if how == "compress" else self.source.copy(name)
        if new and how == "move":
            self.source.remove(name)
        elif new and how == "copy":
            self.copied |= {name, new}
        self.renamed |= {new} - {None}

    def merge(self, name, other):
        if name != other and other not in self.copied and all(map(self.is_recognisable, (name, other))):
            self.source.write(name, self.source.slices[name] + self.source.slices[other])
            self.source.remove(other)
            self.renamed.add(name)

    def rows(self, is_accepting=False):
        """Return the source's rows. A copy adds none."""
        distinct = {tuple(rows) for rows in self.source.slices.values()}
        return self.wanted((row for rows in distinct for row in rows), is_accepting)

    def wanted(self, rows, is_accepting=False):
        if self.is_accepting or is_accepting:
            return Counter(row._replace(size=None) if row.size == TOO_LARGE else row for row in rows)
        return Counter(row for row in rows if row.size != TOO_LARGE)

    # The target

    def held(self):
        if TABLE not in self.target.tables():
            return Counter()
        table = self.target.rows(TABLE)
        columns = [
            table[name].to_pylist() if name in table.column_names else [None] * len(table)
            for name in Row._fields
        ]
        columns[1] = [dt.datetime.fromisoformat(str(time)) for time in columns[1]]
        return Counter(map(Row._make, zip(*columns, strict=True)))

    def decided(self):
        kinds = (
            {"accept": ["range"], "reject": []} if self.is_accepting else {"accept": [], "reject": ["range"]}
        )
        kinds["accept"] += ["duplicate-key"] * self.is_keyed
        return self.options | kinds

    def call(self, verb, options):
        """Run a command in this process, and return its exit code and what it said."""
        try:
            if verb == "COPY":
                result = ddbmigrate.sql(self.copy_statement(), target=self.target.address)
            else:
                result = getattr(ddbmigrate, verb)(self.source.address, self.target.address, **options)
        except ddbmigrate.MigrateError as error:
            assert "fault in ddbmigrate" not in str(error), error
            return -error.exit_code, str(error)
        errors = [
            error for table in getattr(result, "tables", ()) if (error := getattr(table, "error", None))
        ]
        assert "fault in ddbmigrate" not in str(errors), errors
        return result.exit_code, "\n".join(errors) or brief(result)

    def copy_statement(self):
        return f"COPY INTO {TABLE} FROM VOLUME v USING CSV OPTIONS ('header' = 'true') SUBDIRECTORY 'files'"

    def kill(self, verb, options, step):
        """Run a command in a process of its own, which dies at its nth lasting step."""
        arguments = [verb, self.source.address, self.target.address]
        for name, value in options.items():
            flag = "--as" if name == "as_name" else f"--{name.replace('_', '-')}"
            values = [f"{k}={v}" for k, v in value.items()] if isinstance(value, dict) else value
            for each in values if isinstance(values, list) else [values]:
                arguments += [flag] if each is True else [flag, each]
        if verb == "COPY":
            arguments = ["sql", self.copy_statement(), "--target", self.target.address]
        command = Command(self.forks, arguments, self.environment, Trap("SIGKILL", nth=step)).wait()
        if isinstance(self.target, ServerDestination):
            wait_until(lambda: not self.server.sessions(), "the server to see the connections close")
        else:  # whoever next opens a stage moves the files of its last commit into place
            self.verifies()
        return (None if command.code == KILLED else command.code), command.output

    # The operator's moves

    @rule(number=st.integers(0, 2**64))
    def move(self, number):
        """Make one move. Hypothesis favours simple values, so its number only seeds an even choice."""
        chance = random.Random(f"{number} {self.random.random()}")
        if chance.random() < 0.12 and self.target.tables():
            self.lose_the_journal(everywhere=chance.random() < 0.5)
        elif chance.random() < 0.15 and self.is_in_step() and not (self.is_keyed or self.has_copied):
            # Among another source's rows, a repair cannot tell a damaged one from theirs.
            self.damage_and_repair(chance.choice(["delete", "duplicate", "edit"]), chance.randrange(100))
        for _ in range(chance.randrange(4)):
            self.edit(how := chance.choice(self.edits), pick := chance.randrange(12))
            note(f"{how} {pick}")
        verb = "COPY" if self.kind == "volume" and chance.random() < 0.4 else chance.choice(self.verbs)
        self.run(verb, chance.choice(self.decisions), chance.randint(1, 24) * (chance.random() < self.kills))

    def lose_the_journal(self, everywhere):
        is_server = isinstance(self.target, ServerDestination)
        is_lost = everywhere or not is_server
        if is_lost and not all(map(self.is_recognisable, self.source.slices)):
            return
        slices = self.source.slices
        if is_lost and any("/" in name and row.note is None for name in slices for row in slices[name]):
            return  # with no record, a file with other columns in another folder is another table
        note(f"the journal is lost{' everywhere' * is_lost}")
        shutil.rmtree(self.folder / "STATE", ignore_errors=True)
        if is_lost:
            self.target.lose_stored_records() if is_server else self.target.lose_journal()
            self.renamed.update(self.source.slices)
            self.tolerated |= {row.n for row in self.held()} - {row.n for row in self.rows()}
        self.is_unrecorded |= is_lost or self.is_cut_off
        self.was_unrecorded |= self.is_unrecorded
        if self.is_cut_off:  # rows that waited in its spill files are only where the source has them
            self.required &= numbers_of(self.held())
            self.noted &= {row.n for row in self.held() if row.note}

    def damage_and_repair(self, how, pick):
        row = sorted(self.rows())[pick % len(self.rows())]
        position = self.target.position(TABLE, n=row.n)
        getattr(self.target, how)(TABLE, position, **{"price": -1.0} if how == "edit" else {})
        assert not self.verifies(), f"verify missed the {how} of {row}"
        assert self.run("repair", {"yes": True}) == 0
        assert self.is_in_step()

    def is_in_step(self):
        is_settled = not (
            self.is_cut_off or self.is_unrecorded or self.renamed or self.copied or self.tolerated
        )
        return is_settled and self.rows() and self.held() == self.rows() and not self.may_keep

    def verifies(self):
        return self.call("verify", self.decided())[0] == 0

    def run(self, name, decision, kill_at=None):
        if (name == "COPY" and not (self.kind == "volume" and self.target.tables())) or (
            name == "overwrite" and self.is_keyed
        ):
            name = "sync"
        if name in ("append", "adopt") and self.is_keyed:
            name = "load"
        was_accepting = self.is_accepting
        self.is_accepting |= (
            name == "replay" and not self.is_cut_off and not self.is_unrecorded and not self.renamed
        )
        verb, own = {
            "sync": ("sync", {"settle": 0}),
            "repair": ("verify", {"repair": True}),
            "replay": ("load", {"replay": True} if self.is_accepting else {}),
            "COPY": ("COPY", {}),
        }.get(name, ("load", {} if name == "load" else {"mode": name}))
        options = self.decided() | own | decision
        before, source = self.held(), self.rows()
        self.set_aside |= self.rows(is_accepting=True)
        self.offered |= self.set_aside if name == "replay" else source
        may_remove = self.allow(name, decision, source)
        is_killable = kill_at and self.is_accepting == was_accepting
        code, said = self.kill(verb, options, kill_at) if is_killable else self.call(verb, options)
        note(f"{name} {decision} -> {code}: {said[:600]}")
        self.commands[name, "killed" if code is None else abs(code)] += 1
        if self.is_accepting != was_accepting and code not in (0, 5):
            self.is_accepting = False
        self.judge(name, code, said, before, may_remove, decision.get("yes", False))
        return code

    def allow(self, name, decision, source):
        """Let go of what this command may remove, and return whether that is anything."""
        self.may_keep |= "keep_deleted" in decision
        self.may_mirror |= "mirror_deletions" in decision
        is_yes, numbers = decision.get("yes", False), numbers_of(source)
        mirrors = name == "sync" and self.may_mirror and "keep_deleted" not in decision
        may_remove = mirrors or (is_yes and name in ("overwrite", "repair", "adopt"))
        if may_remove:
            self.required &= numbers
        if may_remove and is_yes:
            self.noted &= {row.n for row in source if row.note}
        if name == "overwrite" and is_yes:
            self.required, self.noted = Counter(), set()
        return may_remove

    def judge(self, name, code, said, before, may_remove, is_yes):
        held, source = self.held(), self.rows()
        is_done, has_stopped = code in (0, 5), code is not None and code not in (0, 5, 3, 4)
        times = numbers_of(self.offered, max)
        doubled = {n: count for n, count in numbers_of(held).items() if count > times[n]}
        assert not doubled, f"rows are doubled: {doubled}"
        assert {plain(row) for row in held} <= {plain(row) for row in self.offered}, (
            "a row has changed on the way"
        )
        if has_stopped and not self.is_cut_off:
            assert held == before, "the run stopped, and the target has changed"
        if "did not make it" in said:
            assert self.was_unrecorded, "the record did not travel with the table"
        was_cut_off = self.is_cut_off
        self.is_cut_off = code is None or (self.is_cut_off and not (is_done and name != "COPY"))
        if not self.is_cut_off:
            assert not self.required - numbers_of(held), f"rows are lost: {self.required - numbers_of(held)}"
            unnoted = {row.n for row in held if row.n in self.noted and row.note is None}
            assert not unnoted, f"notes are lost: {unnoted}"
            self.required, self.noted = numbers_of(held), {row.n for row in held if row.note}
        if may_remove and name == "sync" and not (is_yes or was_cut_off or self.is_cut_off):
            gone = numbers_of(before) - numbers_of(held)
            assert 2 * gone.total() <= before.total(), "over half of the table went unasked"
        surplus = {row.n for row in held} - {row.n for row in source}
        # What a COPY has brought belongs to another source than the folder's, so a sync leaves it alone.
        has_copied = self.has_copied = self.has_copied or name == "COPY"
        if name == "append" or has_copied or (self.is_keyed and name != "sync") or self.is_unrecorded:
            self.tolerated |= surplus
        self.tolerated &= surplus
        if is_done and (name in ("sync", "repair", "overwrite") or not self.source.is_live):
            missing = Counter(map(plain, source.elements())) - Counter(map(plain, held.elements()))
            assert not missing, f"it ended well, and the target lacks {missing}"
            self.renamed.clear() if name != "COPY" else None
            self.is_unrecorded &= name in ("append", "COPY") or (self.is_keyed and name != "repair")
        if is_done and name == "sync" and not (self.may_keep or self.tolerated):
            assert not surplus, f"the sync ended well, and the target has {surplus} too"
        if code is None:
            return
        is_right = Counter(map(plain, held.elements())) >= Counter(map(plain, source.elements()))
        if self.verifies():
            assert is_right and (self.may_keep or surplus <= self.tolerated), (
                "verify calls a wrong table equal"
            )
        elif is_done and name in ("sync", "repair") and not self.tolerated:
            raise AssertionError(f"verify differs after a good run: {self.call('verify', self.decided())[1]}")

    def teardown(self):
        """Whatever has happened, decisions alone must bring the table in step."""
        with self.stack:
            if self.source is None or sys.exc_info()[0]:
                return
            for name in self.copied & self.source.slices.keys():
                if f"done/{name}" in self.source.slices:
                    self.source.remove(name)
            decision = {"mirror_deletions": True, "yes": True}
            if self.run("sync", decision) not in (0, 5):
                assert self.was_unrecorded or self.renamed or self.is_cut_off, "a sync is stuck"
                assert self.run("repair" if self.is_keyed else "adopt", decision) in (0, 5)
                assert self.run("sync", decision) in (0, 5)


def brief(result):
    """Return what a result says of its table, without the fields that are empty."""
    fields = [dataclasses.asdict(table) for table in getattr(result, "tables", ())]
    return str([{name: value for name, value in each.items() if value} for each in fields] or result)


def plain(row):
    """Return a row without its note, which the target may keep after the source has lost it."""
    return row[:-1]


def numbers_of(rows, combine=None):
    numbers = Counter()
    for row, count in rows.items():
        numbers[row.n] = combine(numbers[row.n], count) if combine else numbers[row.n] + count
    return numbers


def play(sequences, seed_number=0, *, shrinks=False, **attributes):
    """Run so many sequences. `attributes` give the operator its servers, and may narrow its choices."""
    phases = [Phase.generate, *[Phase.shrink] * shrinks]
    chosen = settings(
        max_examples=sequences,
        stateful_step_count=STEPS,
        phases=phases,
        deadline=None,
        database=None,
        derandomize=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(seed_number)(type("Operator", (Operator,), attributes)), settings=chosen)
