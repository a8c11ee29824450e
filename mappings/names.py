"""Names that DolphinDB takes for tables and columns."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_LETTER = "A-Za-z\u4e00-\u9fff"
# These two are slow to compile, and seldom needed.
_LEGAL, _ILLEGAL_RUN = f"[{_LETTER}][{_LETTER}0-9_]*", f"[^{_LETTER}0-9_]+"
_DATE_NAME = re.compile(
    r"(?:(?<!up)(?<!candi)(?<!man)(?<!vali)date|(?<![a-z])(?:day|dt|datum|yyyymmdd|ymd)|trad(?:e|ing)day|日期|日付|日|일자|날짜)[\W\d_]*$"
    r"|^date(?![a-z])(?!.*(?:id|key|no)$)"
)
MAX_NAME_LENGTH = 80  # 240 bytes of Chinese: a name is also a file name on the server
# Words of DolphinDB's SQL and script grammar. A column of such a name could not be queried unquoted.
_KEYWORDS = frozenset(
    "and as asc between break by case catch cgroup context continue create csort def defg delete desc "  # noqa: SIM905
    "distinct do else exec false for from go group having if in insert into is join like limit mapr module "
    "not null on or order pivot return select set share then throw timer top true try undef union update "
    "use when where while with".split()
)


def is_legal(name: str) -> bool:
    is_word = name.isidentifier() and name[0] != "_" if name.isascii() else re.fullmatch(_LEGAL, name)
    return bool(is_word) and len(name) <= MAX_NAME_LENGTH and name.lower() not in _KEYWORDS


def is_named_as_date(name: str) -> bool:
    """Tell whether a column's name says that it holds days, as `date`, `TradingDay` and `交易日期` do."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return _DATE_NAME.search(words) is not None


def legal_name(name: str, prefix: str = "c") -> str:
    """Return the nearest legal name: `2024` gives `c2024`, `a b` gives `a_b`, `order` gives `order_`."""
    if is_legal(name):
        return name
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    name = re.sub(_ILLEGAL_RUN, "_", unaccented).strip("_")
    name = (name if re.fullmatch(_LEGAL, name) else prefix + name)[: MAX_NAME_LENGTH - 8]
    return f"{name}_" if name.lower() in _KEYWORDS else name


def legal_names(names: Iterable[str], prefix: str = "c") -> list[str]:
    """Legal names that also differ when case is ignored. Those that are legal already get first pick."""
    names = list(names)
    chosen: dict[int, str] = {}
    taken: set[str] = set()
    last_number: dict[str, int] = {}
    for position, name in enumerate(names):
        if is_legal(name) and name.lower() not in taken:
            taken.add(name.lower())
            chosen[position] = name
    for position, name in enumerate(names):
        if position in chosen:
            continue
        candidate = base = legal_name(name, prefix)
        while candidate.lower() in taken:
            last_number[base] = last_number.get(base, 1) + 1
            candidate = f"{base[: MAX_NAME_LENGTH - 8]}_{last_number[base]}"
        taken.add(candidate.lower())
        chosen[position] = candidate
    return [chosen[position] for position in range(len(names))]


def unique_names(names: Sequence[str]) -> list[str]:
    """A column without a name is f0, f1 and so on by position; a repeated name gains _2."""
    given, chosen = set(names), dict[str, None]()
    last_number: dict[str, int] = {}
    for position, name in enumerate(names):
        candidate = base = name or f"f{position}"
        while candidate in chosen or (candidate != name and candidate in given):
            last_number[base] = last_number.get(base, 1) + 1
            candidate = f"{base}_{last_number[base]}"
        chosen[candidate] = None
    return list(chosen)
