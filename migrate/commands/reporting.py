"""A command that is given `report` also writes its result, or its error, as a page."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ddbmigrate.mappings.errors import MigrateError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def reported(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Write the page after each call. Its path is tried, and an earlier page removed, before a long run."""

    @functools.wraps(function)
    def called(*arguments: Any, **options: Any) -> Any:
        if not (path := options.get("report")):
            return function(*arguments, **options)
        from ddbmigrate.report.page import clear_report, write_report

        clear_report(path)
        try:
            result: Any = function(*arguments, **options)
        except MigrateError as error:
            write_report(error, path)
            raise
        write_report(result, path)
        return result

    return called
