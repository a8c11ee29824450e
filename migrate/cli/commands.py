"""The commands and their help are declared here. Nothing heavy is imported until one runs."""

from typing import Any

import click

from ddbmigrate.cli import parameters
from ddbmigrate.cli.help import Group
from ddbmigrate.cli.sql import sql


def _run(name: str, arguments: dict[str, Any], *, watched: bool = False, asks: bool = False) -> int:
    from ddbmigrate.cli.invocation import invoke

    return invoke(name, arguments, watched=watched, asks=asks)


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ddbmigrate", message="%(prog)s %(version)s")
def cli() -> None:
    """Move data into DolphinDB: every row exactly once and intact, or the run stops and says why.

    \b
    SOURCE  a kdb+ database, files, a stage, a URL, or an address:
            kdb://user@host:port, mysql://user@host/db, odbc:DSN=name,
            postgresql://user@host/db, dolphindb://...
    TARGET  dolphindb://user@host:8848/db, or a folder, which becomes a stage
            of Parquet files
    A plan file (.yaml) stands for both.

    Exit codes: 0 done, 1 failed, 2 wrong usage or plan, 3 a decision is needed, 4 verify found differences,
    5 done with rows set aside.

    \b
    Example:
      ddbmigrate load /data/hdb dolphindb://admin@host:8848/ticks
    """


cli.add_command(sql)


@cli.command()
@parameters.source
@click.option("--rows", type=click.IntRange(0), default=5, metavar="N", help="First rows to show [5].")
@parameters.choosing
@parameters.report
@parameters.verbose
@parameters.as_json
def inspect(**arguments: Any) -> int:
    """Show a source's health, tables, columns, sizes and first rows.

    \b
    Example:
      ddbmigrate inspect /data/hdb --table trade
    """
    return _run("inspect", arguments, watched=True)


@cli.command()
@parameters.sample
@parameters.spill_limit
@parameters.migration
def audit(**arguments: Any) -> int:
    """Report every value that would not arrive intact. Writes nothing.

    With a TARGET, tables that exist there are audited against their real types.

    \b
    Example:
      ddbmigrate audit /data/hdb --report audit.html
    """
    return _run("audit", arguments, watched=True)


@cli.command()
@click.option(
    "--output", "-o", metavar="FILE.yaml", type=click.Path(dir_okay=False), help="Save the plan here."
)
@click.option(
    "--dry-run", "shows_script", is_flag=True, help="Also show the DolphinDB script for each new table."
)
@parameters.sample
@parameters.spill_limit
@parameters.migration
def plan(**arguments: Any) -> int:
    """Propose types, engine and partitions, with reasons. Writes nothing to the target.

    \b
    Example:
      ddbmigrate plan /data/hdb dolphindb://admin@host:8848/ticks -o plan.yaml
    """
    return _run("plan", arguments, watched=True)


@cli.command()
@click.option("--dry-run", is_flag=True, help="Show the plan and the DolphinDB script, and write nothing.")
@parameters.yes
@click.option("--restart", is_flag=True, help="Remove what earlier runs loaded, and begin again.")
@click.option(
    "--replay", is_flag=True, help="Try the rows that were set aside again, under today's decisions."
)
@click.option("--newest-first", is_flag=True, help="Load the latest partitions first.")
@click.option(
    "--rate-limit", type=click.FloatRange(0, min_open=True), metavar="ROWS", help="Most rows a second."
)
@parameters.spill_limit
@parameters.migration
def load(**arguments: Any) -> int:
    """Copy a source into the target. Running it again continues where it stopped.

    \b
    Examples:
      ddbmigrate load /data/hdb dolphindb://admin@host:8848/ticks
      ddbmigrate load /data/hdb ./stage -t trade --where "date >= 2024.01.01"
    """
    return _run("load", arguments, watched=True, asks=True)


@cli.command()
@click.option("--quick", is_flag=True, help="Compare row counts only.")
@click.option("--repair", is_flag=True, help="Load the partitions that differ again.")
@click.option(
    "--rebuild-journal", is_flag=True, help="Record what the target holds, so that a load can go on."
)
@parameters.yes
@parameters.spill_limit
@parameters.migration
def verify(**arguments: Any) -> int:
    """Read source and target afresh, and compare every value.

    \b
    Example:
      ddbmigrate verify /data/hdb dolphindb://admin@host:8848/ticks
    """
    return _run("verify", arguments, watched=True, asks=True)


@cli.command()
@click.option("--follow", is_flag=True, help="Keep running until Ctrl-C or SIGTERM.")
@click.option(
    "--interval", type=click.FloatRange(0), metavar="SECONDS", help="Between passes of --follow [10]."
)
@click.option(
    "--settle", type=click.FloatRange(0), metavar="SECONDS", help="A file waits until it is this old [1]."
)
@parameters.yes
@click.option("--cursor", metavar="COLUMN", help="A SQL column that rises when a row is added or changed.")
@click.option("--overlap", type=click.IntRange(0), metavar="N", help="Read again this far behind the cursor.")
@click.option("--binlog", is_flag=True, help="Follow MySQL's binary log.")
@click.option(
    "--reconcile", is_flag=True, help="Also compare every value of a SQL source, and mend what differs."
)
@click.option("--dry-run", is_flag=True, help="Show what it would do, and write nothing.")
@parameters.together(parameters.source, parameters.target, parameters.choosing, parameters.designing)
@parameters.running
@parameters.spill_limit
@parameters.report
def sync(**arguments: Any) -> int:
    """Bring over what has changed. Makes the first load if there was none. Safe to run from cron.

    \b
    Examples:
      ddbmigrate sync /data/hdb dolphindb://admin@host:8848/ticks
      ddbmigrate sync mysql://reader@db/shop ./stage --binlog --follow
    """
    return _run("sync", arguments, watched=True, asks=True)


@cli.command()
@click.argument("target", type=click.Path(readable=False))
@click.option("--table", "-t", metavar="NAME", required=True, help="The table, by its name in the target.")
@parameters.column_types
@parameters.running
def widen(**arguments: Any) -> int:
    """Give columns of a loaded table wider types, from its own rows. Needs no source, and is safe to kill.

    \b
    Example:
      ddbmigrate widen ./stage --table trade --type qty=DOUBLE
    """
    return _run("widen", arguments, watched=True)


@cli.command()
@parameters.target
@parameters.state
@parameters.verbose
@parameters.as_json
def status(**arguments: Any) -> int:
    """Show what is done, pending and rejected. Works during a run.

    Without a TARGET it covers every server that you have loaded, and the stages in this folder.

    \b
    Example:
      ddbmigrate status ./stage
    """
    return _run("status", arguments)


@cli.command()
@click.argument("source", required=False, metavar="[kdb|mysql|postgresql|odbc|arrow]")
@parameters.as_json
def types(**arguments: Any) -> int:
    """Print the type tables.

    \b
    Example:
      ddbmigrate types kdb
    """
    return _run("types", arguments)


@cli.command()
@click.argument("target")
@click.option(
    "--self-test", is_flag=True, help="Try every call and type in a scratch database, then remove it."
)
@parameters.as_json
def doctor(**arguments: Any) -> int:
    """Check a DolphinDB server, and what ddbmigrate assumes of it.

    \b
    Example:
      ddbmigrate doctor dolphindb://admin@host:8848/ticks --self-test
    """
    return _run("doctor", arguments)
