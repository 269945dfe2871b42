"""Numbers as spreadsheets write them: 1,234.5 or 1.234,5, 30%, (0.2), $100."""

import re

DECIMAL_MARKS = (".", ",")
MISSING = re.compile(
    r"n/?a|n\.a\.|nan|null|none|tb[cd]|-?inf|[-?.\u2013\u2014]+|#(n/a|[a-z/0]+[!?])", re.IGNORECASE
)
"""Markers of a missing value: FRED's ".", Yahoo's "null", spreadsheet errors and so on."""

_PLAIN = {
    mark: re.compile(rf"[-+]?(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)
    for mark in DECIMAL_MARKS
}
_CURRENCY = re.compile(r"^([-+(]?)[$€£¥] ?| ?[$€£¥]$")
_TYPOGRAPHIC_CHARACTERS = str.maketrans("\u2212\u2013\u00a0\u202f\u2019", "--  '")
_FULL_WIDTH_CHARACTERS = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_TO_ASCII = _TYPOGRAPHIC_CHARACTERS | _FULL_WIDTH_CHARACTERS
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other} '])\d{{3}}(?:\1\d{{3}})*(?:[{mark}]\d*)?")
    for mark, other in (DECIMAL_MARKS, DECIMAL_MARKS[::-1])
}


def read_number(text: str, decimal: str) -> float | None:
    """Parse `text` with the given decimal mark. Return None if it is not a number."""
    divisor = 1
    if not _PLAIN[decimal].fullmatch(text):
        text, divisor = _strip_formatting(text, decimal)
        if not _PLAIN[decimal].fullmatch(text):
            return None
    return float(text.replace(decimal, ".")) / divisor


def _strip_formatting(text: str, decimal: str) -> tuple[str, int]:
    """Return `text` without currency, grouping or percent signs, and the divisor to apply."""
    text = _CURRENCY.sub(r"\1", text.translate(_TO_ASCII))
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    divisor = 100 if text.endswith("%") else 1
    text = text.removesuffix("%").rstrip()
    grouped = _GROUPED[decimal].fullmatch(text)
    return (text.replace(grouped[1], "") if grouped else text), divisor


def is_number(text: str) -> bool:
    """Return whether `text` is a number with either decimal mark."""
    return any(read_number(text, mark) is not None for mark in DECIMAL_MARKS)


def is_value(text: str) -> bool:
    """Return whether `text` is a number or the marker of a missing one."""
    return is_number(text) or MISSING.fullmatch(text) is not None
