"""Serialize a study to the text of its MRML text node."""

import base64
import json
import math
import os
import re
import secrets
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from vertebra_fracture import AnalysisOptions, inputs
from vertebra_fracture.core import Finding, InputError, Study, VertebraMask, Volume, parse_json
from vertebra_fracture.outputs import study_from_json, study_to_json

from .fingerprint import Fingerprint

FORMAT = 2


@dataclass(frozen=True)
class StoredStudy:
    """Everything that a scene stores about a study, except its display nodes."""

    study: Study  # with masks and reviews, without surfaces
    fingerprint: Fingerprint  # of the input at the time of analysis
    options: AnalysisOptions | None  # None in format 1
    pseudonym: str = field(default_factory=lambda: f"id{secrets.token_hex(6)}")  # for exports; survives reanalysis

    @property
    def has_unanalyzed_renames(self) -> bool:
        """Whether levels were renamed in format 1, which did not rerun the analysis."""
        return self.options is None and any(finding.name != finding.level for finding in self.study.vertebrae)


def serialize_study(stored: StoredStudy) -> str:
    """Return JSON in the current format."""
    options = stored.options
    return json.dumps(
        {
            "format": FORMAT,
            "pseudonym": stored.pseudonym,
            "fingerprint": stored.fingerprint,
            "options": options and {"labels": options.labels, "model": options.model, "threshold": options.threshold},
            "results": json.loads(study_to_json(stored.study)),
            "masks": [_pack_mask(mask.volume) for mask in get_masks(stored.study)],
            "locked_levels": [mask.level for mask in get_masks(stored.study) if mask.is_locked],
            "repaired_masks": {
                finding.level: _pack_mask(finding.repaired_mask.volume)
                for finding in stored.study.vertebrae
                if finding.repaired_mask
            },
        },
        default=os.fspath,
    )


def deserialize_study(text: str) -> StoredStudy:
    """Parse JSON in the current format or any earlier one.

    Raises:
        InputError: If `text` is corrupt or has a newer format.
    """
    try:
        document = parse_json(text)
        if document["format"] <= FORMAT:
            return _parse_document(_migrate_format_1(document) if document["format"] == 1 else document)
    except InputError:
        raise
    except ModuleNotFoundError as error:
        raise InputError(
            f"reading saved findings needs the Python package {error.name}; open this module again to install it"
        ) from error
    except (ValueError, KeyError, TypeError, AttributeError, zlib.error) as error:
        raise InputError("the findings stored in this scene are damaged") from error
    raise InputError(
        f"this study was saved in format {document['format']} and this version reads format {FORMAT}; "
        "update VertebraFracture"
    )


def _migrate_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Convert a format 1 document, whose "scan" is "<node name>+<pseudonym>"."""
    return document | {"pseudonym": document["scan"].split("+")[-1], "fingerprint": document["census"], "options": None}


def _parse_document(document: dict[str, Any]) -> StoredStudy:
    study, options = study_from_json(json.dumps(document["results"])), document["options"]
    levels = [finding.level for finding in study.vertebrae if not finding.is_added]
    masks = {
        level: VertebraMask(level, _unpack_mask(mask)) for level, mask in zip(levels, document["masks"], strict=True)
    }
    vertebrae = tuple(replace(finding, mask=masks.get(finding.level)) for finding in study.vertebrae)
    vertebrae = tuple(_restore_repair(finding, document) for finding in vertebrae)
    if not re.fullmatch(r"id[0-9a-f]{8,}", document["pseudonym"]):  # it is used as a file name
        raise ValueError(f"invalid pseudonym {document['pseudonym']!r}")
    if options is not None:
        options = AnalysisOptions(**options | {"model": options["model"] and Path(options["model"])})
    return StoredStudy(replace(study, vertebrae=vertebrae), document["fingerprint"], options, document["pseudonym"])


def _restore_repair(finding: Finding, document: dict[str, Any]) -> Finding:
    """Add the repaired mask and the lock. Scenes that were saved without them have neither key."""
    packed, is_locked = (
        document.get("repaired_masks", {}).get(finding.level),
        finding.level in document.get("locked_levels", ()),
    )
    return replace(
        finding,
        mask=finding.mask and replace(finding.mask, is_locked=is_locked),
        repaired_mask=packed and VertebraMask(finding.level, _unpack_mask(packed)),
    )


def get_masks(study: Study) -> list[VertebraMask]:
    """Return the study's masks from superior to inferior."""
    return [finding.mask for finding in study.vertebrae if finding.mask]


def _pack_mask(mask: Volume) -> dict[str, Any]:
    bits = base64.b64encode(zlib.compress(np.packbits(mask.voxels.ravel()).tobytes(), 1)).decode()
    return {"shape": mask.voxels.shape, "ijk_to_ras": mask.ijk_to_ras.tolist(), "bits": bits}


def _unpack_mask(stored: dict[str, Any]) -> Volume:
    inputs.check_size(stored["shape"])
    max_bytes = math.prod(stored["shape"]) // 8 + 2  # with a spare byte, so that zlib reaches the checksum
    packed = np.frombuffer(zlib.decompressobj().decompress(base64.b64decode(stored["bits"]), max_bytes), np.uint8)
    voxels = np.unpackbits(packed)[: math.prod(stored["shape"])].view(bool).reshape(stored["shape"])
    return Volume(voxels, np.array(stored["ijk_to_ras"]))
