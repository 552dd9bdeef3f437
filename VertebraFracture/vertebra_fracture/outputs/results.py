"""The format of results.json."""

import json
import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..core import (
    FINDING_PARTS,
    SOFTWARE_NAME,
    VERSION,
    Body,
    Doubt,
    Finding,
    Frame,
    InputError,
    Reason,
    Study,
    deserialize,
    parse_json,
    serialize,
)
from ..morphometry import add_height_loss
from .file_set import Checksums
from .wording import summary

FORMAT = 1  # fields may be added within a format
_BODY_LINE = re.compile(rb'\n  \{"center_ras": .*\}')  # as `study_to_json` writes it

# Release 0.1.0 stored reasons and doubts as text without codes. These substrings identify them.
_CODES_BY_TEXT = {
    "cervical": Reason.CERVICAL, "sacrum": Reason.SACRUM, "cut off": Reason.CUT, "fragment": Reason.FRAGMENT,
    "too coarse": Reason.COARSE, "covers two": Reason.TWO_BODIES, "labels share": Reason.SHARED,
    "not shaped": Reason.MISSHAPEN, "arch lies": Doubt.ARCH_ASTRAY, "upside down": Doubt.UPSIDE_DOWN,
    "spills": Doubt.SPILL, "holes": Doubt.HOLES, "model knows": Doubt.UNFAMILIAR,
}  # fmt: skip


def study_to_json(study: Study, files: Checksums | None = None) -> str:
    """Serialize a study without its masks and surfaces. `files` lists the files written beside it."""
    index = study.deformity_index
    document = {
        "format": FORMAT,
        "software": f"{SOFTWARE_NAME} {VERSION}",
        "summary": summary(study),
        "category": study.category,
        "coverage": {"assessed": len(study.assessed), "levels": len(study.in_scope), "whole": not study.is_incomplete},
        **serialize(replace(study, vertebrae=())),
        "deformity_index": index and {"points": index.points, "where": index.extent},
        "vertebrae": list(map(_serialize_finding, study.vertebrae)),
        "files": list(files or ()),
        "checksums": files or {},
    }
    dump = partial(json.dumps, allow_nan=False, default=lambda value: value.tolist())
    # Each body takes one line: json indents only in its slow encoder, and the bodies hold most of the numbers.
    bodies = ",".join(f"\n  {dump(_serialize_body(finding))}" for finding in study.vertebrae)
    return dump(document, indent=1).removesuffix("\n}") + f',\n "bodies": [{bodies}\n ]\n}}\n'


def study_from_json(text: str | bytes) -> Study:
    """Deserialize the results of this or any earlier release.

    Raises:
        InputError: The text is damaged, or has a newer format.
    """
    try:
        document = parse_json(text)
        if document["format"] <= FORMAT:
            vertebrae = tuple(map(_deserialize_finding, document["vertebrae"], document["bodies"]))
            return replace(deserialize(Study, document | {"vertebrae": ()}), vertebrae=vertebrae)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"these are damaged results, or not VertebraFracture's: {error!r}") from error
    raise InputError(
        f"these results have format {document['format']} and this version reads format {FORMAT}; "
        "update VertebraFracture"
    )


def strip_bodies(text: bytes) -> bytes:
    """Replace the bodies in results.json with null. They are most of the file; tables and summaries need none."""
    return _BODY_LINE.sub(b"null", text)


def _serialize_finding(finding: Finding) -> dict[str, Any]:
    """Flatten the parts into one record. Reasons and doubts are stored both as text and as codes."""
    record = serialize(finding)
    for part in FINDING_PARTS:
        record |= record.pop(part)
    derived = ("level", "status", "reason", "reason_code", "doubts", "doubt_codes", "borderline")
    return dict.fromkeys(derived) | record | {name: getattr(finding, name) for name in derived}


def _deserialize_finding(record: dict[str, Any], body_record: dict[str, Any] | None) -> Finding:
    if is_release_0_1 := "reason_code" not in record:
        reason, doubts = record["reason"] and _find_code(record["reason"]), list(map(_find_code, record["doubts"]))
    else:
        reason, doubts = record["reason_code"], record["doubt_codes"]
    parts = dict.fromkeys(FINDING_PARTS, record)
    finding: Finding = deserialize(Finding, record | parts | {"reason": reason, "doubts": doubts})
    if body_record is not None:
        arrays = {name: np.array(value) for name, value in body_record.items() if isinstance(value, list)}
        frame = Frame(arrays["center_ras"], arrays["axes_ras"])
        finding = finding.with_values(
            body=Body(frame, arrays["upper_mm"], arrays["lower_mm"], body_record["width_mm"], body_record["depth_mm"]),
            expected_mm=arrays.get("expected_mm"),
            slice_mm=deserialize(float | None, body_record.get("slice_mm")),
            arch=deserialize(str | None, body_record.get("arch")),
        )
    if is_release_0_1:  # it clamped the height loss to the grade's range, so measure the stored body again
        return add_height_loss(finding.with_values(height_loss=finding.measured_height_loss))
    return finding


def _find_code(text: str) -> str:
    return next((member.code for substring, member in _CODES_BY_TEXT.items() if substring in text), text)


def _serialize_body(finding: Finding) -> dict[str, Any] | None:
    if (body := finding.body) is None:
        return None
    return {
        "center_ras": _round_array(body.frame.center_ras, 3),
        "axes_ras": _round_array(body.frame.axes_ras, 6),
        "width_mm": body.width_mm,
        "depth_mm": body.depth_mm,
        "upper_mm": _round_array(body.upper_mm, 3),
        "lower_mm": _round_array(body.lower_mm, 3),
        "expected_mm": None if finding.expected_mm is None else _round_array(finding.expected_mm, 3),
        "slice_mm": finding.slice_mm,
        "arch": finding.arch,
    }


def _round_array(values: np.ndarray, decimals: int) -> list[Any]:
    return values.astype(float).round(decimals).tolist()
