"""Gaps and scale, on results made for the purpose."""

from datetime import date, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ddbmigrate.report.page import write_report
from ddbmigrate.report.timeline import timeline_of
from ddbmigrate.results.scope import Scope
from ddbmigrate.results.tables import Partition, Partitions
from ddbmigrate.results.verify import VerifiedTable, VerifyResult

MONDAY = date(2024, 1, 1)


def days(offsets):
    return [str(MONDAY + timedelta(offset)) for offset in offsets]


def partitions(names, unit="day"):
    return Partitions(unit, [Partition(name, 1000 + at, 8 * (1000 + at)) for at, name in enumerate(names)])


@pytest.fixture
def page_of(browser, tmp_path):
    def show(filled, tables=1):
        table = VerifiedTable("t", "stage/t", True, 1, 1, *[0] * 8, [], [], [], filled, [], True, [], [])
        scope = Scope([], [], {}, 1, 1, "", None, None, {})
        write_report(
            VerifyResult(scope, "a", "b", False, True, False, 1, [table] * tables, []), tmp_path / "r.html"
        )
        return browser.open(tmp_path / "r.html")

    return show


@pytest.mark.parametrize(
    ("names", "unit", "caption"),
    [
        (days(n for n in range(28) if n % 7 < 5), "day", "with no gaps. Empty weekend days are left out."),
        (days(n for n in range(28) if n % 7 != 5), "day", "with no gaps"),  # Sunday to Friday
        (days(n for n in range(70) if n % 7 < 5 or n == 12), "day", "with no gaps"),  # one Saturday
        (days(n for n in range(28) if n != 12), "day", "1 gap with no rows: 2024-01-13."),
        (days([2, 3, 8]), "day", "1 gap with no rows: 2024-01-05 to 2024-01-08 (2 days)."),
        (["2023-11", "2024-02", "2024-03"], "month", "2023-12 to 2024-01 (2 months)."),
        (["2024-01", "9999-12"], "month", "2024-02 to 9999-11 (95,710 months, drawn shorter)."),
        (["-5000000-01-03", *days(range(5)), "5000000-01-03"], "day", "2 gaps with no rows"),
        (["<b>", "bucket7"], None, "2 partitions from <b> to bucket7. Bytes"),
    ],
)
def test_gaps(page_of, names, unit, caption):
    page = page_of(partitions(names, unit))
    assert caption in page.text("figcaption")
    assert bool(page.texts("use")) == ("▲" in page.text("figcaption"))


@given(st.sets(st.integers(0, 60).filter(lambda offset: offset % 7 < 5), min_size=2))
def test_gaps_are_exactly_the_absent_weekdays(present):
    absent = days(n for n in range(min(present), max(present)) if n % 7 < 5 and n not in present)
    gaps = timeline_of(partitions(days(sorted(present)))).gaps
    covered = [[day for day in absent if gap.first <= day <= gap.last] for gap in gaps]
    assert [day for run in covered for day in run] == absent
    assert [(gap.first, gap.last, gap.missing) for gap in gaps] == [(c[0], c[-1], len(c)) for c in covered]


def test_bars_are_to_scale(page_of):
    page = page_of(Partitions(None, [Partition("a", 100, 800), Partition("b", 300, 2400)]))
    assert page.texts(".scale span") == ["300", "150", "0", "2.4 KB", "1.2 KB", "0 B"]
    filled = "[[25, 65], [25, 68], [75, 1]].map(([x, y]) => bars.isPointInFill(new DOMPoint(x, y)))"
    assert page.evaluate(f"const bars = document.querySelector('.bars'); {filled}") == [False, True, True]


def test_thousands_of_partitions_make_a_small_page(page_of, tmp_path):
    page = page_of(partitions(days(n for n in range(5100) if n % 51 != 25)))
    assert "100 gaps with no rows, of which the longest" in page.text("figcaption")
    assert "5,000 partitions" in page.text("figcaption")
    assert (tmp_path / "r.html").stat().st_size < 40_000


def test_many_tables_are_folded_on_screen_and_whole_in_print(page_of):
    page = page_of(partitions(days(range(5))), tables=500)
    shown = "[...document.querySelectorAll('figure')].filter(figure => figure.checkVisibility()).length"
    assert page.evaluate(shown) == 0
    page.call("Emulation.setEmulatedMedia", media="print")
    printed = page.evaluate(shown)
    page.call("Emulation.setEmulatedMedia", media="")
    assert printed == 500
