"""Select a segmenter's labels by the structure names that a user requests."""

import difflib
from collections.abc import Mapping, Sequence

from ..core import InputError
from ..inputs import is_placeholder, parse_level

ALL_VERTEBRAE = "vertebrae"  # the request for every vertebra


def select_labels(names: Mapping[int, str], requests: Sequence[str], segmenter_name: str) -> dict[int, str]:
    """Return the entries of `names` that match `requests`, by case-insensitive name or by level.

    Raises:
        InputError: A request matches no name. The message suggests similar names.
    """
    selected: dict[int, str] = {}
    for request in requests:
        matches = {number: name for number, name in names.items() if _matches_request(request, name, names)}
        if not matches:
            known_names = list(names.values())
            suggestions = [name for name in known_names if request.lower() in name.lower()]
            suggestions = suggestions or difflib.get_close_matches(request, known_names)
            hint = (
                f"did you mean {' or '.join(suggestions[:5])}?" if suggestions else f"it knows {', '.join(known_names)}"
            )
            raise InputError(f"{segmenter_name} has no structure {request!r}; {hint}")
        selected |= matches
    return dict(sorted(selected.items()))


def _matches_request(request: str, name: str, names: Mapping[int, str]) -> bool:
    level = parse_level(name)
    if request.lower() == ALL_VERTEBRAE:  # unnamed labels may be levels; a label convention names them later
        return level not in (None, "sacrum") or all(map(is_placeholder, names.values()))
    return request.lower() == name.lower() or (level is not None and level == parse_level(request))
