"""The dependence of bone's Hounsfield units on the photon energy."""

import numpy as np

from ..core import USUAL_KVP, Exam

# HU of cortical bone relative to 70 keV, from NIST's attenuation coefficients for ICRU-44 cortical bone and water.
_ENERGIES_KEV, _BONE_HU_RATIOS = (40, 50, 60, 70, 80, 100, 150, 200), (2.42, 1.66, 1.24, 1.0, 0.85, 0.70, 0.57, 0.53)
_VOLTAGES_KVP, _EFFECTIVE_ENERGIES_KEV = (70, 80, 100, 120), (50, 54, 62, 70)  # our estimates; they vary by scanner


def estimate_bone_hu_ratio(exam: Exam) -> float:
    """Return the HU of bone in this exam relative to 120 kVp. It is 1 for a usual, a higher or an unknown voltage."""
    energy_kev = exam.energy_kev
    if energy_kev is None and exam.kvp and exam.kvp < USUAL_KVP[0]:
        energy_kev = float(np.interp(exam.kvp, _VOLTAGES_KVP, _EFFECTIVE_ENERGIES_KEV))
    return float(np.interp(energy_kev, _ENERGIES_KEV, _BONE_HU_RATIOS)) if energy_kev else 1.0
