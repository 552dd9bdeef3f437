"""Select one of several CT series."""

from collections.abc import Sequence

import numpy as np

from ...core import USUAL_KVP, InputError, VertebraMask, Volume
from ..metadata import DicomIdentity
from .headers import wrap_dicom_errors
from .identity import parse_exam
from .series import DicomSeries

MAX_THIN_SLICE_MM = 3.0  # with thicker slices, vertebrae are excluded as too coarse
MIN_LENGTH_FRACTION = 0.8  # of the longest series
_PROJECTIONS = {"MIP", "MINIP", "MAX_IP", "MIN_IP", "PROJECTION IMAGE"}


def select_series(
    all_series: Sequence[DicomSeries], masks: Sequence[VertebraMask], mask_identity: DicomIdentity | None
) -> tuple[DicomSeries, tuple[str, ...]]:
    """Select the series that the masks reference or lie in, or else the one best suited to the spine.

    Returns:
        The series and, if there was a choice, a warning that names it.

    Raises:
        InputError: The remaining candidates belong to several patients.
    """
    if len(all_series) == 1:
        return all_series[0], ()
    candidates = [
        series for series in all_series if not (mask_identity and describe_mismatch(mask_identity, series.identity))
    ] or list(all_series)
    criteria = {
        "the mask refers to it": lambda series: mask_identity and mask_identity.series & series.identity.series,
        "the mask is on its grid": lambda series: count_covered_masks(masks, series) and _is_on_grid(masks[0], series),
        "the mask lies in it": lambda series: count_covered_masks(masks, series),
    }
    reason = "it is the best for the spine"
    for description, predicate in criteria.items():
        if matches := list(filter(predicate, candidates)):
            reason = description if len(matches) == 1 < len(candidates) else reason
            candidates = matches
    if any(series.identity.is_other_patient(candidates[0].identity) for series in candidates):
        raise InputError("there are DICOM series of several patients here. Give the directory or a file of one series")
    longest_mm = max(map(_measure_length_mm, candidates))
    with wrap_dicom_errors():
        best = max(
            candidates, key=lambda series: (count_covered_masks(masks, series), *_rank_series(series, longest_mm))
        )
        name = " ".join(str(text) for key in ("SeriesNumber", "SeriesDescription") if (text := best.header.get(key)))
    return best, (f"of {len(all_series)} CT series, {name!r} with {len(best.slices)} slices was read, since {reason}",)


def describe_mismatch(mask: DicomIdentity, ct: DicomIdentity) -> str | None:
    """Return why a SEG or an RTSTRUCT does not belong to a CT, or None if it may."""
    if mask.is_other_patient(ct):
        return "it is another patient's than the mask"
    return "it is another scan than the mask's: the frames of reference differ" if mask.is_other_scan(ct) else None


def count_covered_masks(masks: Sequence[VertebraMask], series: DicomSeries) -> int:
    """Count the masks whose bounding box center lies inside the series."""
    centers_ras = [mask.volume.to_ras((np.array(mask.volume.voxels.shape) - 1) / 2) for mask in masks]
    centers_ijk = _get_grid(series).to_ijk(np.reshape(centers_ras, (-1, 3)))
    return int(((centers_ijk > -1) & (centers_ijk < series.shape)).all(axis=1).sum())


def _rank_series(series: DicomSeries, longest_mm: float) -> tuple[float, ...]:
    """Return a sort key that is larger for a series that is better suited to the spine."""
    step_mm = float(_get_grid(series).spacing_mm[2])
    exam, image_type = parse_exam(series.header), set(series.header.get("ImageType") or ())
    return (
        not image_type & _PROJECTIONS,
        not exam.material_image,
        _measure_length_mm(series) >= MIN_LENGTH_FRACTION * longest_mm,
        not series.stack.missing.any(),
        step_mm <= MAX_THIN_SLICE_MM + 0.01,
        not exam.has_unusual_energy,
        "ORIGINAL" in image_type,
        not exam.contrast,  # contrast raises the measured density
        not exam.energy_kev,
        USUAL_KVP[0] <= (exam.kvp or USUAL_KVP[0]) <= USUAL_KVP[1],
        -round(step_mm, 2),
        len(series.slices),
    )


def _is_on_grid(mask: VertebraMask, series: DicomSeries) -> bool:
    """Return whether the mask's voxels coincide with the series' voxels, in any axis order."""
    to_series = _get_grid(series).ras_to_ijk @ mask.volume.ijk_to_ras
    return np.allclose(to_series, np.rint(to_series), atol=0.05) and abs(np.rint(to_series[:3, :3])).sum() == 3


def _get_grid(series: DicomSeries) -> Volume:
    return Volume(np.empty((0, 0, 0)), series.stack.ijk_to_ras)


def _measure_length_mm(series: DicomSeries) -> float:
    """Return the superior-inferior extent of the series."""
    return float(np.ptp(_get_grid(series).to_ras(np.array(list(np.ndindex(2, 2, 2))) * series.shape)[:, 2]))
