"""The report page is rendered and saved here."""

import base64
import hashlib
import re
from datetime import UTC, datetime
from functools import cache
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ddbmigrate.mappings.errors import MigrateError, UsageError
from ddbmigrate.mappings.kinds import ACCEPTING
from ddbmigrate.mappings.units import bytes_text, counted, printable, seconds_text
from ddbmigrate.options import Location
from ddbmigrate.report.charts import chart_of
from ddbmigrate.report.summaries import Outcome, Summary, summarize
from ddbmigrate.report.timeline import timeline_of
from ddbmigrate.version import VERSION

# In a finding's way out: the option that starts it, and the plan's line that ends it.
_TO_TYPE = re.compile(r"(^--\S+ \S+|(?<=in the plan, ).*)", re.DOTALL)


def clear_report(path: Location) -> None:
    """Check that the page can be written, and remove any that an earlier run wrote."""
    if (obstacle := _save("", Path(path))) is not None:
        remedy = "Give --report an .html file in a folder that you can write to."
        raise UsageError(f"the report cannot be written: {obstacle}", str(path), remedy)
    if Path(path).is_file():
        Path(path).unlink()


def write_report(outcome: Outcome, path: Location) -> None:
    """Write the page for a result or an error.

    If the run itself failed, a failure to write is added to that error, and not raised.
    """
    summary = summarize(outcome)
    if (obstacle := _save(_render(outcome, summary), Path(path))) is None:
        return
    if isinstance(outcome, MigrateError):
        also = f"The report {path} was not written: {obstacle}."
        outcome.remedy = f"{outcome.remedy}\n{also}" if outcome.remedy else also
        return
    remedy = f"The command itself finished. {summary.verdict.headline}."
    raise MigrateError(f"the report was not written: {obstacle}", str(path), remedy)


def _save(page: str, path: Path) -> str | None:
    """Save the page and return None, or return the reason why it could not be saved."""
    try:
        # `load --report data.csv stage`, with the report's name forgotten, must not destroy the data.
        if path.suffix.lower() not in (".html", ".htm") and path.is_file():
            return "it would replace a file whose name does not end in .html"
        path.write_text(page, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        return error.strerror or str(error)
    return None


def _render(outcome: Outcome, summary: Summary) -> str:
    style = files(__package__).joinpath("templates/style.css").read_text(encoding="utf-8")
    template = _environment().get_template(f"{summary.kind}.html")
    return template.render(
        outcome=outcome,
        summary=summary,
        style=Markup(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        written=datetime.now(UTC),
        version=VERSION,
    )


def _visible(value: object) -> object:
    """Give numbers their commas, and spell out characters that would hide or reorder text."""
    if isinstance(value, Markup):
        return value
    return "" if value is None else f"{value:,}" if isinstance(value, int) else printable(str(value))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ddbmigrate.report"),
        autoescape=True,
        finalize=_visible,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        bytes=bytes_text,
        seconds=seconds_text,
        counted=counted,
        chart=chart_of,
        timeline=timeline_of,
        prose_and_code=_TO_TYPE.split,
    )
    environment.globals["ACCEPTING"] = ACCEPTING
    return environment
