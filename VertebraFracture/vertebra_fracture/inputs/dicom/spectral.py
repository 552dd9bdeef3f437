"""Identify the images that dual-energy and photon-counting scanners derive (DICOM PS3.3 C.8.2.1.1.1, C.8.15.3.12).

Many scanners omit the standard attributes and name the image only in its description, so that is read too.
"""

import re

from pydicom import Dataset
from pydicom.multival import MultiValue

from .headers import get_frame_attribute

# By the kind of image: the pattern of its ImageType, RescaleType or description, in upper case without underscores.
_MATERIAL_PATTERNS = {
    "virtual non-contrast": r"VNC|VUE|VIRTUAL (NON.?CONTRAST|UNENHANCED)",
    "material-removed": r"MAT REMOVED|VNCA|CA(LCIUM)? ?(SUPP|REMOV)\w*",
    "material-specific": r"MAT (SPECIFIC|FRACTIONAL|VALUE BASED)|MGML|IODINE (MAP|DENSITY|NO WATER)"
    r"|(IODINE|WATER|CALCIUM|HAP) ?\((IODINE|WATER|CALCIUM|HAP)",
    "material-modified": r"MAT MODIFIED|HU MOD",
    "effective atomic number": r"EFF ATOMIC NUM|Z ?EFF(ECTIVE)?|EFFECTIVE.Z",
    "electron density": r"ELECTRON DENSITY|EDW",
}
_TEXT_KEYWORDS = ("ImageType", "FrameType", "RescaleType", "SeriesDescription", "ImageComments")


def parse_material_image(header: Dataset) -> str | None:
    """Return the kind of a derived image whose values are not true Hounsfield units, or None for any other image."""
    text = _join_descriptions(header)
    return next((kind for kind, pattern in _MATERIAL_PATTERNS.items() if re.search(rf"\b({pattern})\b", text)), None)


def parse_energy_kev(header: Dataset) -> float | None:
    """Return the energy of a virtual monoenergetic image, or None for any other image."""
    if energy_kev := get_frame_attribute(header, "MonoenergeticEnergyEquivalent"):
        return float(energy_kev)
    for item in header.get("MultienergyCTCharacteristicsSequence") or []:
        if energy_kev := item.get("MonoenergeticEnergyEquivalent"):
            return float(energy_kev)
    match = re.search(r"(?<![\d.])(\d{2,3}(\.\d+)?) ?KEV", _join_descriptions(header))
    return float(match[1]) if match else None


def _join_descriptions(header: Dataset) -> str:
    values = [get_frame_attribute(header, keyword) or "" for keyword in _TEXT_KEYWORDS]
    words = [str(word) for value in values for word in (value if isinstance(value, MultiValue) else [value])]
    return "|".join(words).upper().replace("_", " ")
