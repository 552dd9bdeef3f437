"""A prepared training case, and its cache file."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np

from vertebra_fracture.core import write_atomically
from vertebra_fracture.ct.builtin import AIR_HU, MAXIMUM_HU

_HU_SCALE = 200.0
_CODE_LIMITS = np.arcsinh(np.array([AIR_HU, MAXIMUM_HU]) / _HU_SCALE)
HU_BY_CODE = (_HU_SCALE * np.sinh(np.linspace(_CODE_LIMITS[0], _CODE_LIMITS[1], 256))).astype(np.float32)


class Layer(IntEnum):
    """Bit positions in `TrainingCase.layers`. The first four are the network's first four outputs."""

    VERTEBRA = 0
    BODY = 1
    CORE = 2
    CONTACT = 3
    IGNORED = 4  # may contain an unlabelled vertebra
    CANAL = 5
    DISC = 6
    RIB = 7  # simulated, and only in a case without a CT


class Region(IntEnum):
    """Values of `TrainingCase.regions`."""

    NONE = 0
    CERVICAL = 1
    THORACIC = 2
    LUMBAR = 3
    ABOVE_SACRUM = 4


@dataclass(frozen=True, eq=False)
class TrainingCase:
    """One scan on an isotropic RAS grid. Positions are in mm from the centre of voxel (0, 0, 0)."""

    spacing_mm: float
    ct_codes: np.ndarray  # (X, Y, Z) uint8 indices into HU_BY_CODE; empty if the scan has only a mask
    layers: np.ndarray  # (X, Y, Z) uint8 bit field
    regions: np.ndarray  # (X, Y, Z) uint8, set inside the bodies
    centers_mm: np.ndarray  # (N, 3) of the bodies, superior to inferior
    axes: np.ndarray  # (N, 3, 3), rows: right, anterior, superior
    half_sizes_mm: np.ndarray  # (N, 3) of the bodies, along `axes`

    @property
    def has_ct(self) -> bool:
        return self.ct_codes.size > 0


def encode_hu(volume_hu: np.ndarray) -> np.ndarray:
    """Quantize HU to one byte, with steps of about 5 HU in soft tissue."""
    codes = (np.arcsinh(volume_hu / np.float32(_HU_SCALE)) - _CODE_LIMITS[0]) * (255 / np.ptp(_CODE_LIMITS))
    return np.rint(codes).clip(0, 255).astype(np.uint8)


def write_case(case: TrainingCase, path: Path) -> None:
    """Write a case atomically as a compressed NumPy archive."""
    with write_atomically(path) as temporary_path:
        np.savez_compressed(temporary_path, **vars(case))


def read_case(path: Path) -> TrainingCase:
    """Read what `write_case` wrote."""
    with np.load(path) as archive:
        arrays = dict(archive)
    return TrainingCase(spacing_mm=float(arrays.pop("spacing_mm")), **arrays)
