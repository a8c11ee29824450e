"""Servers that refuse parts of MySQL's protocol, imitated by a proxy that spoils those requests."""

import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from ddbmigrate.mappings.errors import SourceError
from tests.sql.databases import opened, read_whole
from tests.sql.servers import MYSQL_RELEASE


def relay(source, sink, spoil):
    with suppress(OSError), source:
        while data := source.recv(1 << 16):
            sink.sendall(spoil(data))
        sink.shutdown(socket.SHUT_RDWR)


@contextmanager
def proxied(database, spoil, spoil_replies=bytes):
    def serve():
        with suppress(OSError):
            while client := listener.accept()[0]:
                server = socket.create_connection(("127.0.0.1", database.server.port))
                for ends in ((client, server, spoil), (server, client, spoil_replies)):
                    threading.Thread(target=relay, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield database.address.replace(str(database.server.port), str(listener.getsockname()[1]))
        listener.shutdown(socket.SHUT_RDWR)


def refusing(*words):
    def spoil(data):
        return data.replace(b"SET ", b"SAT ") if any(word in data for word in words) else data

    return spoil


@pytest.fixture(scope="module", params=["mysql", "mysql-odbc"])
def database(request, new_database):
    database = new_database(request.param)
    database.run(
        "CREATE TABLE t (n int PRIMARY KEY, s text); INSERT INTO t VALUES (1, '中'), (2, ''), (3, 'c')"
    )
    return database


def test_settings_that_no_value_depends_on_may_be_refused(database):
    # OceanBase refuses the number, and TiDB refuses READ ONLY.
    spoil = refusing(b"18446744073709551615", b"READ ONLY", b"sql_big", b"_timeout", b"character_set_results")
    with proxied(database, spoil) as address, opened(address) as source:
        assert read_whole(source, "t").to_pydict() == {"n": [1, 2, 3], "s": ["中", "", "c"]}


@pytest.mark.parametrize("word", ["sql_select_limit", "time_zone", "ISOLATION"])
def test_a_refused_setting_stops_a_read_that_would_be_wrong(database, word):
    """The test server's defaults are a limit of two rows, a local zone and dirty reads."""
    with (
        proxied(database, refusing(word.encode())) as address,
        pytest.raises(SourceError, match=f"rows could be wrong without .*{word}"),
        opened(address),
    ):
        pass


def test_a_server_without_prepared_statements_is_told_apart(new_database):
    def spoil(data):
        return data[:4] + b"\x7f" + data[5:] if data[3:5] == b"\0\x16" else data

    database = new_database("mysql")
    database.run("CREATE TABLE t (n int)")
    with (
        proxied(database, spoil) as address,
        opened(address) as source,
        pytest.raises(SourceError) as refusal,
    ):
        read_whole(source, "t")
    assert "lacks prepared statements" in refusal.value.remedy


@pytest.mark.mysql
def test_the_servers_limit_on_a_statements_time_is_lifted(new_database):
    database = new_database("mysql")
    limit = "max_execution_time" if MYSQL_RELEASE else "max_statement_time"
    database.run(f"SET GLOBAL {limit} = {500 if MYSQL_RELEASE else 0.5}")
    try:
        with opened(database.address, query="SELECT sleep(0.8) AS cut_short") as source:
            assert read_whole(source, "query")["cut_short"].to_pylist() == [0]
    finally:
        database.run(f"SET GLOBAL {limit} = 0")


def as_proxysql(data):
    """Set the flag in the greeting by which a server says that it has none of MariaDB's extensions."""
    if data[3:5] != b"\0\x0a":
        return data
    flags = data.index(b"\0", 5) + 14
    return data[:flags] + bytes([data[flags] | 1]) + data[flags + 1 :]


@pytest.mark.parametrize(("greet", "requests"), [(bytes, 3 if MYSQL_RELEASE else 1), (as_proxysql, 3)])
def test_only_mariadb_gets_commands_ahead_of_its_replies(new_database, greet, requests):
    def spoil(data):
        sent.append(data)
        return data.replace(b"TO SAVEPOINT unlocked", savepoint)

    database, sent, savepoint = new_database("mysql"), [], b"TO SAVEPOINT unlocked"
    database.run("CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2)")
    with proxied(database, spoil, greet) as address, opened(address + "?tls=false") as source:
        source.begin_snapshot(1)
        read_whole(source, "t")
        sent.clear()
        assert [read_whole(source, "t")["n"].to_pylist() for _ in range(5)] == [[1, 2]] * 5
        assert len(sent) == 5 * requests
        assert int(database.run("SHOW GLOBAL STATUS LIKE 'Prepared_stmt_count'").split()[1]) <= 1
        savepoint = b"TO SAVEPOINT was_lost"  # as if the transaction had ended unnoticed
        with pytest.raises(SourceError, match="SAVEPOINT was_lost does not exist"):
            read_whole(source, "t")
