"""What a cell's text looks like. These tests are loose on purpose: a value that its field refuses is still a value."""

import re
from collections.abc import Iterable

_MONEY = r"(?:[A-Z]{0,2}[$£€¥₹₩]|%|[A-Z]{3} | [A-Za-z]{1,3}\.?$)"
_DIGITS = r"(?:\d{1,3}(?:[,.' \u00a0\u202f’]\d{2,3})*[,.' \u00a0\u202f’]\d{3}|\d+)(?:[.,]\d*)?|[.,]\d+"
# Also for Polars.
NUMBER = rf"""^(?:=")?[-+(\u2212]? ?{_MONEY}? ?-?(?:{_DIGITS})(?:[eE][-+]?\d+)? ?{_MONEY}?[-+)"]?$"""
_NUMBER = re.compile(NUMBER)
_DATE_WORDS = re.compile(
    r"(?<![a-z])(?:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
    r"|st|nd|rd|th|of|at|[ap]\.?m|t|z|utc|gmt|[ecmp][sd]t|ces?t)(?![a-z])|[年月日년월일]"
)
_DATE_DIGITS = re.compile(r"\W*(?:\d{5,}\W*|(?:\d+[^\w\n]+){1,8}\d+\W*)")
_BOOLEANS = {"true", "false", "t", "f", "yes", "no", "y", "n", "on", "off", "1", "0"}
_LONGEST_VALUE = 80

_TOTAL_WORDS = {
    *("total", "totals", "subtotal", "grandtotal", "totale", "totaal", "totalt", "totaux", "sum", "summe", "summa"),
    *(
        "suma",
        "som",
        "gesamt",
        "gesamtsumme",
        "insgesamt",
        "razem",
        "celkem",
        "итого",
        "всего",
        "合計",
        "合计",
        "总计",
        "합계",
    ),
}
_TOTAL = f"(?:(?:grand|sub|overall)[- ]?)?(?:{'|'.join(sorted(_TOTAL_WORDS))})"
SAYS_TOTAL = rf"(?i)\b{_TOTAL}\b"
_WORD = re.compile(r"\w+")
_ONLY_TOTAL = re.compile(rf"\W*{_TOTAL}\W*", re.IGNORECASE)
# What reports say of themselves, above or below their table.
_TITLE_WORDS = re.compile(
    r"\b(?:reports?|exports?|exported|extract|statement|summary|overview|inventory|list|listing|table|title|data"
    r"|results?|generated|created|printed|downloaded|updated|page|source|notes?|footnotes?|footer|confidential"
    r"|copyright|as of|end of|rows|records|bericht|tabelle|stand|quelle|rapport|informe)\b|©",
    re.IGNORECASE,
)
_TRAILER = r"trailer|trl|trlr|tlr|ftr|footer|eof|end of \w+|checksum|(?:row|record|line) ?count"
_TRAILER_LABEL = re.compile(rf"\W*(?:{_TRAILER})\W*", re.IGNORECASE)
_SURE_FOOTER_LABEL = re.compile(
    rf"\W*(?:{_TOTAL}|{_TRAILER}|average|avg|(?:closing|ending) balance|(?:generated|exported|printed)(?: on| at| by)?"
    r")\W*|.*:",
    re.IGNORECASE,
)
# Each of these may also be a name or a status.
_FOOTER_LABEL = re.compile(
    rf"\W*(?:{_TOTAL}\b.*|end|mean|median|min|max|minimum|maximum|count|rows?|records?|lines|source|notes?|page"
    r"|created(?: on| at| by)?)\W*",
    re.IGNORECASE,
)
# What people write where there is no value.
NULL_WORDS = ("na", "n/a", "#n/a", "null", "none", "nan", "-", "?", ".", "unknown", "\\n")


def is_number(text: str) -> bool:
    return len(text) <= _LONGEST_VALUE and _NUMBER.match(text) is not None


def is_date(text: str) -> bool:
    return len(text) <= _LONGEST_VALUE and _DATE_DIGITS.fullmatch(_DATE_WORDS.sub(" ", text.lower())) is not None


def is_of_kind(text: str, kind: str) -> bool:
    """Whether the text looks like a value of `kind`: number, date, bool or json."""
    if kind == "number":
        return is_number(text) or text.lower().lstrip("+-") in ("inf", "infinity")
    if kind == "date":
        return is_date(text)
    return text.lower() in _BOOLEANS if kind == "bool" else text.startswith(("[", "{"))


def says_total(texts: Iterable[str]) -> bool:
    labels = [text.lower() for text in texts if len(text) <= _LONGEST_VALUE]
    # Som is also a name.
    return "som" in labels or not (_TOTAL_WORDS - {"som"}).isdisjoint(_WORD.findall(" ".join(labels)))


def is_total_label(text: str) -> bool:
    return _ONLY_TOTAL.fullmatch(text) is not None


def is_trailer_label(text: str) -> bool:
    return len(text) <= _LONGEST_VALUE and _TRAILER_LABEL.fullmatch(text) is not None


def is_sure_footer_label(text: str) -> bool:
    return len(text) <= _LONGEST_VALUE and _SURE_FOOTER_LABEL.fullmatch(text) is not None


def is_footer_label(text: str) -> bool:
    return is_sure_footer_label(text) or (len(text) <= _LONGEST_VALUE and _FOOTER_LABEL.fullmatch(text) is not None)


def has_title_words(text: str) -> bool:
    return _TITLE_WORDS.search(text) is not None


def shape_of(text: str) -> tuple[str, ...]:
    """A class for each word, so that `Ann Lee` is like `Bo Chen`, and `P001` is like `P17`."""
    return tuple(map(_class_of, text.split(maxsplit=12)))


def _class_of(word: str) -> str:
    if "@" in word:
        return "address"
    if any(map(str.isdigit, word)):
        return "code" if any(map(str.isalpha, word)) else "digits"
    if word.isupper():
        return "upper"
    return "capital" if word[0].isupper() else "lower"
