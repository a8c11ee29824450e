"""Lost replies, late commits, and what the fence makes of them."""

import socket
import threading
import time
from contextlib import closing, contextmanager, suppress

import pytest

from ddbmigrate.mappings.design import WHOLE_TABLE, Scope
from ddbmigrate.mappings.errors import BatchTooLarge, OutcomeUnknown, TargetError, TransientError
from ddbmigrate.mappings.records import replace
from tests.contract.samples import batch
from tests.contract.tables import MONDAY, append, created, ticks

ROWS = [(MONDAY, "A", 1, 1.5)] * 3
SCOPE = Scope(0, MONDAY)


def failed_insert(target, design, expected):
    with closing(target.writer()) as writer:
        ticket = writer.upload(design, SCOPE, batch(design, ROWS))
        with pytest.raises(expected) as raised:
            writer.insert(ticket, 0)
    assert type(raised.value) is expected
    return ticket


@pytest.mark.parametrize(
    ("fault", "options", "expected", "landed"),
    [
        ("lock_conflict", {}, TransientError, 0),
        ("size_cap", {}, BatchTooLarge, 0),
        ("busy", {"error": "<NoPrivilege>Not granted to write table"}, TargetError, 0),
        ("busy", {}, OutcomeUnknown, 0),
        ("busy", {"committed": True}, OutcomeUnknown, 3),
        ("busy", {"error": 'throw "MIG_GUARD "+string(mig_n) => Out of memory'}, OutcomeUnknown, 0),
        ("full_disk", {}, OutcomeUnknown, 0),
        ("cut_request", {}, OutcomeUnknown, 0),
        ("new_session", {}, OutcomeUnknown, 0),
        ("lose_reply", {}, OutcomeUnknown, 3),
        ("cut_reply", {}, OutcomeUnknown, 3),
        ("late_commit", {}, OutcomeUnknown, 3),
    ],
)
def test_after_a_fence_the_count_is_final(server, target, database, fault, options, expected, landed):
    design = created(target, ticks())
    server.inject(fault, **options)
    target.fence(failed_insert(target, design, expected))
    assert server.count(database, "trade") == landed
    assert not any(server.sessions().values())


@pytest.mark.parametrize("fault", ["lock_conflict", "size_cap"])
def test_no_failure_is_clean_where_writes_can_land_in_part(server, target, fault):
    design = created(target, replace(ticks(), scheme=replace(ticks().scheme, atomic=False)))
    server.inject(fault)
    failed_insert(target, target.describe("", design.name), OutcomeUnknown)


def test_a_writer_goes_on_after_a_batch_that_is_too_large(server, target):
    design = created(target, ticks())
    server.inject("size_cap")
    with closing(target.writer()) as writer:
        with pytest.raises(BatchTooLarge):
            writer.insert(writer.upload(design, SCOPE, batch(design, ROWS)), 0)
        assert writer.insert(writer.upload(design, SCOPE, batch(design, ROWS[:1])), 0) == 1
        assert server.variables() == []


@pytest.mark.parametrize("version", ["3.00.3", "2.00.10"])
def test_the_fence_gives_up_while_the_write_is_still_running(server, database, opened, version):
    server.configure(version=version)
    target = opened(f"{server.url(database)}?timeout=0.5")
    design = created(target, ticks())
    hold = server.inject("hold_before_commit")
    ticket = failed_insert(target, design, OutcomeUnknown)
    with pytest.raises(TargetError, match="still open or at work"):
        target.fence(ticket)
    hold.release()
    target.fence(ticket)
    assert target.count(design, SCOPE) == 3


def test_the_fence_waits_for_chunks_that_outlive_their_session(server, target, database):
    design = created(target, ticks())
    server.inject("cut_request")
    ticket = failed_insert(target, design, OutcomeUnknown)
    hold = server.inject("hold_before_commit", seconds=0.5)
    other = threading.Thread(target=append, args=(target, design, ROWS))
    other.start()
    hold.wait()
    target.fence(ticket)
    assert server.count(database, "trade") == 3
    other.join()


def test_the_fence_needs_rights_and_the_same_node(server, target):
    design = created(target, ticks())
    server.inject("lose_reply")
    ticket = failed_insert(target, design, OutcomeUnknown)
    with pytest.raises(TargetError, match="node other is in doubt"):
        target.fence(ticket | {"node": "other"})
    server.configure(refuse_fence=True)
    with pytest.raises(TargetError, match="administrator"):
        target.fence(ticket)


def test_the_fence_spares_another_client_with_the_same_session_id(target):
    design = created(target, ticks())
    with closing(target.writer()) as writer:
        ticket = writer.upload(design, SCOPE, batch(design, ROWS))
        target.fence(ticket | {"client_port": 1})
        assert writer.insert(ticket, 0) == 3


@pytest.mark.parametrize("fault", ["lose_reply", "cut_reply", "new_session", "busy", "stall"])
def test_a_failed_read_passes(server, database, opened, fault):
    target = opened(f"{server.url(database)}?timeout=0.5")
    design = created(target, ticks(), ROWS)
    server.inject(fault, on="read", matching="select")
    with pytest.raises(TransientError):
        list(target.read(design, SCOPE))
    assert target.count(design, WHOLE_TABLE) == 3


def test_a_failed_upload_passes(server, target):
    design = created(target, ticks())
    server.inject("cut_request", on="upload")
    with pytest.raises(TransientError):
        append(target, design, ROWS)


@contextmanager
def impostor(reply, times):
    """Answers the first request with these bytes, and then keeps silent."""

    def serve():
        with suppress(OSError), listener.accept()[0] as client:
            client.recv(1000)
            for _ in range(times):
                client.sendall(reply)
            client.recv(1000)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve)
        thread.start()
        yield f"dolphindb://127.0.0.1:{listener.getsockname()[1]}/db?timeout=0.5"
        thread.join()


@pytest.mark.parametrize(
    ("reply", "times", "expected", "message"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n", 1, TargetError, "cannot be read"),
        (b"1 1 1\nOK\n\x05\x01\xff\xff\xff\x7f\x01\0\0\0", 1, TargetError, "impossible length"),
        (b"1 0 1\n\x1b[2Jno\n", 1, TargetError, r"said:  \[2Jno"),
        (b"x" * 65_536, 10**6, TargetError, "never ends"),
        (b"MSG\nagain\0", 10**9, TransientError, "in time"),
        (b"1 1 1\nOK\n\x12\0unfinished", 1, TransientError, "in time"),
    ],
    ids=range(6),
)
def test_a_garbled_reply_is_an_error_and_no_hang(opened, reply, times, expected, message):
    started = time.monotonic()
    with impostor(reply, times) as address, pytest.raises(expected, match=message):
        opened(address).scheme("")
    assert time.monotonic() - started < 10
