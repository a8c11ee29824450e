"""This package reads DataFrames and Arrow tables in memory as a source."""

from ddbmigrate.connectors.frames.source import open_source

__all__ = ["open_source"]
