"""From a path and its options to a source: the database, its logs and its write-down folder."""

import os

from ddbmigrate.connectors.access import Access, check_options
from ddbmigrate.connectors.kdb.database import Database
from ddbmigrate.connectors.kdb.disk import DiskSource
from ddbmigrate.connectors.kdb.intraday import WriteDown
from ddbmigrate.connectors.kdb.layout import Layout, find_layout, is_table
from ddbmigrate.connectors.kdb.stores import WHOLE_TABLE, Store
from ddbmigrate.connectors.kdb.tplog import files
from ddbmigrate.connectors.kdb.transcode import checked_encoding
from ddbmigrate.mappings.errors import SourceError, UsageError
from ddbmigrate.mappings.records import replace

_OPTIONS = ("encoding", "functions", "intraday", "log", "mixed", "partition", "schema", "segments", "sym")
_PATH_OPTIONS = ("intraday", "log", "schema", "sym")


def _with_absolute_paths(access: Access) -> Access:
    options = dict(access.options)
    for name in options.keys() & _PATH_OPTIONS:
        options[name] = access.path_in(name, options[name])
        if not os.path.exists(options[name]):
            raise UsageError(f"the option {name} names no file or folder", options[name], "Check the path.")
    if moves := options.get("segments"):
        pairs = (move.partition("=") for move in moves.split(","))
        options["segments"] = ",".join(
            old + (sign and f"={access.path_in('segments', new)}") for old, sign, new in pairs
        )
    return replace(access, options=options)


def _holds_only_logs(path: str) -> bool:
    has_log = False
    for file, _ in files.candidates(path):
        if os.path.basename(file) == "par.txt" or (
            os.path.basename(file) != files.TORQ_LOG_LIST and is_table(file)
        ):
            return False
        has_log = has_log or files.is_log(file)
    return has_log and not os.path.lexists(f"{path}/.d")


def open_source(address: str, access: Access) -> DiskSource:
    path = os.path.abspath(address)
    check_options(access.options, _OPTIONS, path)
    if access.query is not None:
        raise UsageError(
            "a query needs a running q process", path, "Use --table and --where, or kdb://host:port."
        )
    encoding = checked_encoding(access.options.get("encoding"))
    access = _with_absolute_paths(access)
    layout = find_layout(path, access.options)
    log, intraday = access.options.get("log"), access.options.get("intraday")
    is_log_itself = not (log or intraday) and _holds_only_logs(path)
    if is_log_itself:
        layout, log = Layout(path, (), has_root_tables=False), path
    elif (log or intraday) and (
        layout.only or layout.column not in (None, "date") or not layout.has_root_tables
    ):
        raise UsageError("log and intraday go with the root of a database by date", path, "Leave them out.")
    elif not log and (unused := sorted({"schema", "functions"} & access.options.keys())):
        raise UsageError(f"the option {unused[0]} is for tickerplant logs", path, "Add --option log=FOLDER.")
    database = Database(layout, encoding)
    recent: list[Store] = []
    notes: list[str] = []
    if log:
        from ddbmigrate.connectors.kdb.tplog.opening import open_logs  # slow to import, and seldom needed

        logs = open_logs(log, database, access)
        if not is_log_itself and WHOLE_TABLE in logs.partitions:
            remedy = "Put the day in its name, as in sym2024.01.02, or leave it out with --exclude."
            raise SourceError(
                "this log's name does not give its day", logs.partitions[WHOLE_TABLE][0], remedy
            )
        recent.append(logs)
        notes += logs.notes if logs.partitions else [f"there is no tickerplant log in {log}"]
    if intraday:
        recent.append(WriteDown(intraday, database.domains))
    return DiskSource(path, database, recent, access, notes)
