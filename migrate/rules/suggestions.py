"""A sample of the data can suggest rules. They are shown to the user, and never applied unasked."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ddbmigrate.connectors.source import SourceColumn
from ddbmigrate.mappings.buffers import Numbers
from ddbmigrate.mappings.convert import render
from ddbmigrate.mappings.convert.layouts import value_type
from ddbmigrate.mappings.names import is_named_as_date
from ddbmigrate.mappings.types import DOUBLE, LONG
from ddbmigrate.rules.cells import TICKS_PER_SECOND, Step, as_text, decoded, is_text
from ddbmigrate.rules.dates import format_step
from ddbmigrate.rules.numbers import integer_step, split_step

_SAMPLE_ROWS = 2000
_EPOCH_SECONDS = (946_684_800, 2_208_988_800)  # the years 2000 to 2039
_SERIAL_DAYS = (25_569, 73_051)  # the years 1970 to 2099
_ENOUGH_DISTINCT = 20  # so many values do not all spell dates by chance
_TIME_WORDS = re.compile(
    r"time(?!out|s$)|(?<!up)date|day$|stamp|epoch|时间|日期|^(ts|dt|tm|t|at|created|updated|expiry)$"
)
_OTHER_WORDS = re.compile(
    r"id|no|num|number|seq|code|key|count|qty|size|volume|amount|price|phone|bytes|elapsed|duration|latency"
)
_DAYS = ["yyyy-MM-dd", "yyyy/MM/dd", "yyyy.MM.dd", "yyyy年MM月dd日"]
_DAYS += ["dd-MMM-yyyy", "dd MMM yyyy", "MMM dd, yyyy"]
_DAYS += [f"{order}{mark}yyyy" for mark in "/-." for order in (f"dd{mark}MM", f"MM{mark}dd")] + ["yyyyMMdd"]
# Each pattern matches the end of a text, and the longest come first.
_CLOCKS = {
    r" \d\d?:\d\d:\d\d [AaPp][Mm]": " hh:mm:ss aa",
    r" \d\d?:\d\d [AaPp][Mm]": " hh:mm aa",
    r" \d\d?:\d\d:\d\d\.\d{9}": " HH:mm:ss.nnnnnnnnn",
    r" \d\d?:\d\d:\d\d\.\d{6}": " HH:mm:ss.nnnnnn",
    r" \d\d?:\d\d:\d\d\.\d{3}": " HH:mm:ss.SSS",
    r" \d\d?:\d\d:\d\d": " HH:mm:ss",
    r" \d\d?:\d\d": " HH:mm",
}
_NUMBER = r"\s*-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?\s*"
_GROUPED_NUMBER = re.compile(r"-?\d{1,3}(?:,\d\d\d?)*(?:\.\d+)?|-?[\d.]+,\d+")  # 1,234.5 or 1.234,5

Rule = dict[str, str]  # a column's settings, as a plan has them
Suggestion = tuple[Rule, str]  # with the reason


def suggest(columns: Sequence[SourceColumn], sample: pa.RecordBatch) -> dict[str, Suggestion]:
    """Suggest at most one rule for each column, and only one that takes every value looked at."""
    found, sampled = {}, set(sample.schema.names)
    for column in columns:
        is_integer = pa.types.is_integer(value_type(column.arrow_type))
        if column.name in sampled and (is_integer or is_text(column)):
            values = decoded(sample.column(column.name)[:_SAMPLE_ROWS]).drop_null().unique()
            if len(values) and (suggestion := (_for_integers if is_integer else _for_text)(column, values)):
                found[column.name] = suggestion
    return found


def _words(name: str) -> list[str]:
    return re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _is_named_for_time(name: str) -> bool:
    return any(_TIME_WORDS.search(word) for word in _words(name)) and not _is_named_otherwise(name)


def _is_named_otherwise(name: str) -> bool:
    return bool(_OTHER_WORDS.fullmatch(_words(name)[-1]))


def _example(step: Step, values: pa.Array) -> str | None:
    """Describe what a step makes of the first value, or return None unless it takes all values."""
    after, flaws = step.run(values)
    return None if flaws else f"{render(values[:1])[0]} would become {render(after[:1])[0]}"


def _integer_readings(name: str, numbers: Numbers) -> list[tuple[Rule, str]]:
    low, high = int(numbers.min()), int(numbers.max())
    is_named = _is_named_for_time(name)
    # Dates that only count upwards within a month could as well be serial numbers.
    is_evident = len(numbers) >= _ENOUGH_DISTINCT and high - low > 100 and not _is_named_otherwise(name)
    readings = []
    if low >= 1900_01_01 and high <= 2100_12_31 and (is_named or is_evident):
        readings.append(({"integer": "date"}, "dates"))
    if is_named and low >= 1900_01_01 * 10**6 and high < 2101 * 10**10:
        readings.append(({"format": "yyyyMMddHHmmss"}, "dates with times"))
    if is_named and low >= 1900_01_01 * 10**9 and high < 2101 * 10**13:
        readings.append(({"format": "yyyyMMddHHmmssSSS"}, "dates with times"))
    if is_named_as_date(name) and low >= _SERIAL_DAYS[0] and high < _SERIAL_DAYS[1]:
        readings.append(({"integer": "excel_date"}, "a spreadsheet's days"))
    for rule in ("epoch_s", "epoch_ms", "epoch_us", "epoch_ns"):
        first, last = (second * TICKS_PER_SECOND[rule.removeprefix("epoch_")] for second in _EPOCH_SECONDS)
        if is_named and first <= low and high < last:
            readings.append(({"integer": rule}, "times since 1970"))
    is_clock = is_named and not re.search("(?<!up)date|day", name.lower())
    if is_clock and 10**7 <= high < 24 * 10**7:
        readings.append(({"integer": "time"}, "times of day"))
    if is_clock and low >= 10**4 and high < 24 * 10**4:
        readings.append(({"format": "HHmmss"}, "times of day"))
    return readings


def _for_integers(column: SourceColumn, values: pa.Array) -> Suggestion | None:
    for rule, meaning in _integer_readings(column.name, np.asarray(values)):
        if "integer" in rule:
            step = integer_step(column, rule["integer"])
        else:
            step = format_step(column, rule["format"], True)
        if example := _example(step, values):
            return rule, f"the numbers look like {meaning}: {example}"
    return None


def _for_text(column: SourceColumn, values: pa.Array) -> Suggestion | None:
    texts = [text for text in as_text(values)[0].to_pylist() if text.strip()]
    if not texts or not re.search(r"\d", texts[0]):
        return None
    return _for_dates(column, texts) or _for_lists(column, texts)


def _for_dates(column: SourceColumn, texts: list[str]) -> Suggestion | None:
    if not re.search(r"(19|20)\d\d", texts[0]):
        return None
    clock = next((spelling for end, spelling in _CLOCKS.items() if re.search(f"{end}$", texts[0])), "")
    is_named = _is_named_for_time(column.name)
    fitting = {}
    for day in _DAYS:
        # Bare digits are as likely to be codes.
        if is_named or clock or not (day == "yyyyMMdd" or _is_named_otherwise(column.name)):
            step = format_step(column, day + clock, True)
            if _example(step, pa.array(texts[:1])) and (example := _example(step, pa.array(texts))):
                fitting[day + clock] = example
    if not fitting:
        return None
    (spelling, example), *others = fitting.items()
    doubt = "".join(f"; {other} fits too, and then {result}" for other, result in others)
    return {"format": spelling}, f"the text looks like dates: {example}{doubt}"


def _for_lists(column: SourceColumn, texts: list[str]) -> Suggestion | None:
    if all(_GROUPED_NUMBER.fullmatch(text) for text in texts):
        return None
    for separator in ",;|":
        lists = sorted(texts, key=lambda text: separator not in text)
        items = (item for text in texts for item in text.split(separator))
        if separator in lists[len(lists) // 2] and all(re.fullmatch(_NUMBER, item) for item in items):
            target = DOUBLE.array if re.search("[.eE]", "".join(texts)) else LONG.array
            if example := _example(split_step(column, separator, target), pa.array(lists)):
                rule = {"type": str(target), "split": separator}
                return rule, f"the text looks like lists of numbers: {example}"
    return None
