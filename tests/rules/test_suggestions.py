import pyarrow as pa
import pytest

from ddbmigrate.rules.suggestions import suggest
from tests.rules.tables import columns_of


def suggested(name, cells):
    data = pa.record_batch({name: cells})
    return suggest(columns_of(data), data)


@pytest.mark.parametrize(
    ("name", "cells", "settings", "example"),
    [
        ("TradingDay", [20240102, None], {"integer": "date"}, "20240102 would become 2024"),
        ("d", [20240001 + 100 * m + d for m in (1, 2) for d in range(20)], {"integer": "date"}, "20240101"),
        ("UpdateTime", [93000000, 145959500], {"integer": "time"}, "09:30:00"),
        ("time", [93000, 145959], {"format": "HHmmss"}, "09:30:00"),
        ("created_at", [1704187800], {"integer": "epoch_s"}, "09:30:00"),
        ("ts", [1704187800123], {"integer": "epoch_ms"}, "09:30:00.123"),
        ("时间", [1704187800123456789], {"integer": "epoch_ns"}, "09:30:00.123456789"),
        ("datetime", [20240102093000], {"format": "yyyyMMddHHmmss"}, "09:30:00"),
        ("a", ["03/04/2025", "25/12/2025", ""], {"format": "dd/MM/yyyy"}, "03/04/2025"),
        ("a", ["03/04/2025"], {"format": "dd/MM/yyyy"}, "MM/dd/yyyy fits too"),
        ("note", [b"12/25/2025 9:30 PM"], {"format": "MM/dd/yyyy hh:mm aa"}, "21:30"),
        ("bids", ["1.5,2.5", "3,4,5"], {"split": ",", "type": "DOUBLE[]"}, "1.5,2.5"),
        ("sizes", ["1|2", "3|4", "5"], {"split": "|", "type": "LONG[]"}, "1|2"),
    ],
)
def test_suggested(name, cells, settings, example):
    rule, reason = suggested(name, cells)[name]
    assert rule == settings and example in reason


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("order_id", [20240102, 20240103]),
        ("volume", [93000000, 1704187800]),
        ("n", [1704187800]),
        ("n", list(range(20240101, 20240131))),
        ("update_count", [93000]),
        ("updates", [20240102]),
        ("timeout", [30000]),
        ("time", [1, 2, 3]),
        ("date", [20240102, 20241399]),
        ("date", [None]),
        ("code", ["20240102"]),
        ("amount", ["1,234.50", "12,345"]),
        ("price", ["1,5", "1.234,56"]),
        ("zips", ["01234,02345,03456"]),
        ("text", ["Paris, 2024", "1,2"]),
    ],
)
def test_no_false_alarm(name, cells):
    assert suggested(name, cells) == {}
