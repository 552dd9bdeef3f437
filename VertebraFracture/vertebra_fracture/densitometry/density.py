"""The study's measurements that need a CT: bone density, and metal or cement."""

from dataclasses import replace

import numpy as np

from ..core import BodyDensity, Doubt, Exam, Finding, Study, Volume, compute_study_density
from .beam_energy import estimate_bone_hu_ratio
from .contrast import has_aortic_contrast
from .implant_detection import METAL_HU, has_cement, has_metal
from .mask_fit import MaskFit, measure_mask_fit
from .trabecular import BodyInterior, exclude_bone_islands, sample_interior

FAT_HU, MAX_TISSUE_HU = -30, 500
MAX_CLIPPED_FRACTION = 0.02
_UNUSABLE_CT_WARNING = "no density, and no check for metal or cement: {}"
_NOT_COVERED = "the CT does not cover the vertebrae"
_NO_BONE = "the masks do not follow the bone in the CT, which may be another scan or another patient's"
_DIRECTIONS = (("left", "right"), ("back", "front"), ("feet", "head"))


def add_density(study: Study, ct: Volume) -> Study:
    """Return `study` with densities and `foreign_material` where `ct` is usable, and with warnings where it is not.

    If the masks do not fit `ct`, the study loses its `exam` and is marked `is_of_another_ct`.
    """
    masks = {i: mask.volume for i, finding in enumerate(study.vertebrae) if (mask := finding.measured_mask)}
    fit = measure_mask_fit(list(masks.values()), ct)
    if fit is None or fit.is_of_another_ct:
        study = replace(study, exam=Exam(), is_of_another_ct=True)
        return study.with_warnings(_UNUSABLE_CT_WARNING.format(_NO_BONE if fit else _NOT_COVERED))
    if problem := _diagnose_ct(ct, fit, study.exam):
        return study.with_warnings(_UNUSABLE_CT_WARNING.format(problem))

    findings = list(study.vertebrae)
    interiors = sample_interiors(study, ct)
    for i, volume in masks.items():
        is_foreign = _has_foreign_material(findings[i], volume, interiors.get(i), ct, study.exam)
        findings[i] = findings[i].with_values(foreign_material=is_foreign)
    misaligned = [i for position, i in enumerate(masks) if position in fit.misaligned_indices and i in interiors]
    regions = {i: region for i, region in select_density_regions(study, interiors).items() if i not in misaligned}
    for i, region in regions.items():
        if region is not None:
            findings[i] = findings[i].with_values(density_hu=round(float(interiors[i].hu[region].mean()), 1))

    omitted = {
        "which the CT does not cover": [i for i, interior in interiors.items() if not interior.is_covered],
        "where the mask does not follow the bone": misaligned,
        "where much of the body is sclerotic": [i for i, region in regions.items() if region is None],
    }
    warnings = [
        f"no density for {', '.join(findings[i].level for i in indices)}, {reason}"
        for reason, indices in omitted.items()
        if indices
    ]
    if study.exam.has_unusual_energy:
        warnings.append(f"the CT is monoenergetic at {study.exam.energy_kev:g} keV, so its density is not interpreted")
    exam = replace(study.exam, contrast=True) if has_aortic_contrast(findings, ct) else study.exam
    density = compute_study_density(_collect_body_densities(findings), exam)
    return replace(study, vertebrae=tuple(findings), density=density).with_warnings(*warnings)


def sample_interiors(study: Study, ct: Volume) -> dict[int, BodyInterior]:
    """Sample `ct` inside each assessed body. The keys are indices into `study.vertebrae`."""
    findings = enumerate(study.vertebrae)
    return {
        i: sample_interior(finding.body, finding.measured_mask.volume, ct, estimate_bone_hu_ratio(study.exam))
        for i, finding in findings
        if finding.body and finding.measured_mask
    }


def select_density_regions(study: Study, interiors: dict[int, BodyInterior]) -> dict[int, np.ndarray | None]:
    """Return the voxels to average in each unfractured, measurable body, or None for a sclerotic body."""
    measurable = {
        i: interior for i, interior in interiors.items() if not study.vertebrae[i].fractured and interior.is_measurable
    }
    return dict(zip(measurable, exclude_bone_islands(list(measurable.values())), strict=True))


def _diagnose_ct(ct: Volume, fit: MaskFit, exam: Exam) -> str | None:
    """Return the reason why `ct` is unusable for densitometry, or None if it is usable."""
    if exam.material_image:
        return f"the series is a dual-energy {exam.material_image} image; give the conventional series"
    if fit.is_offset:
        return _describe_offset(-fit.shift_ras)
    sampled_hu = ct.voxels[tuple(slice(None, None, size // 32 + 1) for size in ct.voxels.shape)]
    has_fat = np.count_nonzero(sampled_hu < FAT_HU) > 0.005 * sampled_hu.size
    if not has_fat or np.median(fit.profiles_hu[:, -1]) > MAX_TISSUE_HU * max(estimate_bone_hu_ratio(exam), 1):
        return "the CT is not in Hounsfield units"
    highest_hu = fit.profiles_hu.max()
    if highest_hu < METAL_HU and np.isclose(fit.profiles_hu[:, :3], highest_hu).mean() > MAX_CLIPPED_FRACTION:
        return "the CT's values are clipped to a display window"
    return None


def _describe_offset(offset_ras: np.ndarray) -> str:
    is_dominant = np.abs(offset_ras) >= np.abs(offset_ras).max() / 2
    sides = " and the ".join(_DIRECTIONS[axis][int(offset_ras[axis] > 0)] for axis in np.flatnonzero(is_dominant))
    return f"the masks lie about {np.linalg.norm(offset_ras):.0f} mm off the bone in the CT, towards the {sides}"


def _has_foreign_material(
    finding: Finding, mask: Volume, interior: BodyInterior | None, ct: Volume, exam: Exam
) -> bool | None:
    """Return whether there is metal or cement, or None if `ct` is saturated or covers only part of the body."""
    if interior and has_cement(interior):
        return True
    if (is_metal := has_metal(finding, mask, ct, estimate_bone_hu_ratio(exam))) is not False:
        return is_metal
    is_covered = interior.is_covered if interior else np.isfinite(ct.sample(np.array(finding.center_ras), np.nan, 0))
    return False if is_covered else None


def _collect_body_densities(findings: list[Finding]) -> list[BodyDensity]:
    """Return the reliable densities. Metal causes streak artifacts, and a spilling label may include a disc."""
    return [
        BodyDensity(finding.level, finding.density_hu, bool(finding.grade))
        for finding in findings
        if finding.density_hu is not None and not finding.foreign_material and Doubt.SPILL not in finding.doubts
    ]
