"""Parse the dates in a table column without guessing the order of day and month."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")
_DAY_FIRST, _MONTH_FIRST = "%d %m %Y", "%m %d %Y"


def infer_date_formats(texts: list[str]) -> list[str]:
    """Return the formats that a column may use. A date such as 25/03/2024 fixes the order for the whole column."""
    proven_formats = [
        date_format
        for date_format, swapped_format in ((_DAY_FIRST, _MONTH_FIRST), (_MONTH_FIRST, _DAY_FIRST))
        if any(_list_dates(text, [date_format]) and not _list_dates(text, [swapped_format]) for text in texts)
    ]
    return [*_UNAMBIGUOUS_FORMATS, *(proven_formats or (_DAY_FIRST, _MONTH_FIRST))]


def parse_date(text: str, formats: list[str]) -> str:
    """Return `text` as an ISO 8601 date. Dates with dots are always day first.

    Raises:
        ValueError: `formats` give no date, or more than one.
    """
    (date,) = _list_dates(text, [*_UNAMBIGUOUS_FORMATS, _DAY_FIRST] if re.match(r"\d\d?\.\d", text) else formats)
    return date


def _list_dates(text: str, formats: Iterable[str]) -> set[str]:
    """Return every ISO date that `text` can mean in one of `formats`."""
    text = re.sub(r"(?i)[t, ]+\d\d?:\d\d.*", "", text)  # remove the time of day
    text = " ".join(re.findall(r"[^\W_]+", re.sub(r"^(\d{4})(\d\d)(\d\d)([.,]0+)?$", r"\1 \2 \3", text)))
    dates = set()
    for date_format in formats:
        with suppress(ValueError):
            dates.add(datetime.strptime(text, date_format).date().isoformat())
    return dates
