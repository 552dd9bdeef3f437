import io
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from PIL import Image

import vertebra_fracture
from example_studies import get_analyzed_phantom, get_phantom
from poor_masks import roughen_surfaces
from shared_data import DATA, needs_data
from vertebra_fracture.core.density import BodyDensity, Density, compute_study_density
from vertebra_fracture.core.exam import Exam
from vertebra_fracture.core.serialization import deserialize, serialize
from vertebra_fracture.core.volume import Volume
from vertebra_fracture.densitometry.density import add_density
from vertebra_fracture.densitometry.trabecular import compute_region_outlines_ras
from vertebra_fracture.inputs import read_ct
from vertebra_fracture.inputs.phantom import make_synthetic_ct
from vertebra_fracture.outputs import wording
from vertebra_fracture.outputs.figures.density import render_density

L2_INDEX = 3


def measure_density(ct, study=None):
    study = study or get_analyzed_phantom()
    findings = tuple(finding.with_values(density_hu=None, foreign_material=None) for finding in study.vertebrae)
    return add_density(replace(study, vertebrae=findings, density=None, warnings=()), ct)


@cache
def get_l2_coordinates_mm():
    ct, frame = get_phantom()[1], get_analyzed_phantom().vertebrae[L2_INDEX].body.frame
    return frame.to_local(ct.to_ras(np.moveaxis(np.indices(ct.voxels.shape), 0, -1))).astype(np.float32)


def select_l2_ellipsoid(center_mm, radii_mm):
    """Return the phantom's voxels inside an ellipsoid that is given in the frame of L2's body."""
    return sum(((get_l2_coordinates_mm()[..., i] - center_mm[i]) / radii_mm[i]) ** 2 for i in range(3)) < 1


def translate_ct(ct, shift_ras):
    return ct.with_voxels_at(ct.voxels, ct.ras_to_ijk[:3, :3] @ shift_ras)


def get_densities(study):
    return {finding.level: finding.density_hu for finding in study.assessed}


@cache
def load_real_case(name):
    """Return the study and the CT of a real scan."""
    if name == "s0009":
        mask, ct = (DATA / "formats/totalsegmentator-s0009" / file for file in ("segmentations", "ct.nii.gz"))
    elif name == "example":
        mask, ct = (DATA / "formats/totalsegmentator-example" / f"{file}.nii.gz" for file in ("totalseg", "example_ct"))
    else:
        mask, ct = DATA / f"train/verse/sub-{name}_seg-vert_msk.nii.gz", DATA / f"more/ct/sub-{name}_ct.nii.gz"
    return vertebra_fracture.analyze(mask, ct), read_ct(ct)


def fill_ct_region(region, hu):
    ct = get_phantom()[1]
    return Volume(np.where(region, hu, ct.voxels), ct.ijk_to_ras)


@pytest.mark.parametrize("trabecular_hu", [40, 220])
def test_measures_trabecular_density_except_in_fractures(trabecular_hu):
    study = measure_density(make_synthetic_ct(get_phantom()[0], trabecular_hu))
    expected_hu = pytest.approx(trabecular_hu, abs=3)
    assert [finding.density_hu for finding in study.vertebrae] == [
        expected_hu,
        expected_hu,
        None,
        expected_hu,
        expected_hu,
    ]
    assert [finding.foreign_material for finding in study.vertebrae] == [False] * 5
    assert (study.density.hu, study.density.levels) == (expected_hu, ("T11", "T12", "L2"))
    assert study.density.is_low == (trabecular_hu == 40)
    assert not study.warnings


def test_density_is_independent_of_ct_grid():
    ct = get_phantom()[1]
    flipped_to_ras = ct.with_voxels_at(ct.voxels, np.array([ct.voxels.shape[0] - 1, 0, 0])).ijk_to_ras @ np.diag(
        [-1, 1, 3, 1]
    )
    study = measure_density(Volume(ct.voxels[::-1, :, ::3].T, flipped_to_ras[:, [2, 1, 0, 3]]))
    assert study.vertebrae[L2_INDEX].density_hu == pytest.approx(140, abs=3)


@pytest.mark.parametrize(
    ("center_mm", "radii_mm", "hu", "is_foreign"),
    [
        ((12, -14, 4), (3, 26, 3), 3071, True),  # a pedicle screw
        ((14, -34, 4), (4, 4, 4), 3071, True),  # only its head, behind the arch
        ((-8, 4, 0), (6, 6, 5), 1500, True),  # cement
        ((-8, 4, 0), (5, 5, 3), -900, False),  # gas
        ((0, -26, 0), (8, 7, 14), 2900, False),  # a myelogram's contrast agent
        ((6, 4, 0), (6, 6, 5), 700, False),  # a bone island
        ((0, 27, 0), (4, 4, 10), 1500, False),  # a calcified aorta
        ((40, 20, 0), (3, 3, 3), 3071, False),  # a clip, far from the bone
    ],
)
def test_metal_and_cement_are_flagged_and_excluded_from_density(center_mm, radii_mm, hu, is_foreign):
    study = measure_density(fill_ct_region(select_l2_ellipsoid(center_mm, radii_mm), hu))
    flags = {finding.level: finding.foreign_material for finding in study.vertebrae}
    del flags["L1"]  # its lower articular process lies against the screw
    assert flags == {"T11": False, "T12": False, "L2": is_foreign, "L3": False}
    assert study.vertebrae[L2_INDEX].density_hu == pytest.approx(140, abs=5)


def test_flags_cement_outside_mask():
    spine, cement = get_phantom()[0], select_l2_ellipsoid((0, 2, 0), (9, 8, 6))
    mask_with_hole = Volume(spine.voxels * ~cement, spine.ijk_to_ras)
    assert (
        vertebra_fracture.analyze(mask_with_hole, fill_ct_region(cement, 1500), "verse")
        .vertebrae[L2_INDEX]
        .foreign_material
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda hu: hu + 1024, "not in Hounsfield units"),
        (lambda hu: np.where(hu < -900, -2000, hu + 1024), "not in Hounsfield units"),
        (lambda hu: ((hu.clip(-200, 820) + 200) // 4).astype(np.uint8), "not in Hounsfield units"),
        (lambda hu: (hu - hu.mean()) / hu.std(), "not in Hounsfield units"),
        (lambda hu: hu.clip(-160, 240), "clipped"),
        (lambda hu: np.roll(hu, 45, axis=0), "may be another scan"),
        (lambda hu: hu[:, :, :5], "does not cover"),
    ],
)
def test_unusable_ct_gives_warning_instead_of_density(change, cause):
    ct = get_phantom()[1]
    study = measure_density(Volume(change(ct.voxels), ct.ijk_to_ras))
    assert {(finding.density_hu, finding.foreign_material) for finding in study.vertebrae} == {(None, None)}
    [warning] = study.warnings
    assert cause in warning


def test_warning_lists_levels_outside_ct():
    ct = get_phantom()[1]
    middle_of_l1 = round(ct.to_ijk(np.array(get_analyzed_phantom().vertebrae[2].center_ras))[2])
    study = measure_density(ct.crop(np.s_[:, :, :middle_of_l1]))
    assert [finding.density_hu is None for finding in study.vertebrae] == [True, True, True, False, False]
    assert study.warnings == ("no density for T11, T12, L1, which the CT does not cover",)


@needs_data
def test_real_ct_has_plausible_density_and_no_metal():
    directory = DATA / "train/totalsegmentator/s0003"
    study = vertebra_fracture.analyze(directory / "segmentations", directory / "ct.nii.gz")
    densities = [finding.density_hu for finding in study.vertebrae if not finding.reason]
    assert densities
    assert all(100 < density < 300 for density in densities)
    assert not any(finding.foreign_material for finding in study.vertebrae)


def test_screw_in_myelogram_is_flagged_and_excluded_from_study_density():
    study = measure_density(
        fill_ct_region(
            select_l2_ellipsoid((0, -26, 0), (8, 7, 14)) | select_l2_ellipsoid((12, -14, 4), (3, 26, 3)), 3071
        )
    )
    assert study.vertebrae[L2_INDEX].foreign_material
    assert study.density.levels == ("T11", "T12", "L3")


def test_missing_slices_affect_only_intersected_body():
    ct = get_phantom()[1]
    voxels, plane = (
        ct.voxels.astype(np.float32),
        round(ct.to_ijk(np.array(get_analyzed_phantom().vertebrae[L2_INDEX].center_ras))[2]),
    )
    voxels[:, :, plane : plane + 2] = np.nan
    study = measure_density(replace(ct, voxels=voxels))
    assert get_densities(study) == get_densities(get_analyzed_phantom()) | {"L2": None}
    assert render_density(study, replace(ct, voxels=voxels))


def test_misaligned_mask_affects_only_its_own_density():
    ct = get_phantom()[1]
    tissue = np.random.default_rng(1).normal(40, 12, ct.voxels.shape)
    study = measure_density(fill_ct_region(np.abs(get_l2_coordinates_mm()[..., 2] + 8) < 26, tissue))
    assert [get_densities(study)[level] is None for level in ("T11", "T12", "L2")] == [False, False, True]
    assert not study.is_of_another_ct
    assert any("L2" in warning and "does not follow the bone" in warning for warning in study.warnings)


@pytest.mark.parametrize(
    ("hu", "level", "exam", "expected_code"),
    [
        (110, "L1", Exam(), "osteoporosis"),
        (111, "L1", Exam(), "indeterminate"),
        (161, "L5", Exam(kvp=120), "not_low"),
        (100, "T4", Exam(kvp=80, contrast=True), "osteoporosis"),
        (170, "T4", Exam(), "far_from_l1"),
        (170, "L1", Exam(kvp=100), "low_kvp"),
        (170, "L1", Exam(contrast=True), "contrast"),
        (220, "L1", Exam(contrast=True), "not_low"),
        (100, "L1", Exam(kvp=140), "high_kvp"),
        (80, "L1", Exam(kvp=140), "osteoporosis"),
        (170, "L1", Exam(kvp=140), "not_low"),
        (100, "L1", Exam(age_years=12), "child"),
        (450, "L1", Exam(), "sclerotic"),
    ],
)
def test_withholds_interpretation_if_bias_could_explain_it(hu, level, exam, expected_code):
    density = compute_study_density([BodyDensity(level, hu)], exam)
    [result] = filter(None, [density.interpretation, density.withheld])
    assert (density.hu, result.code) == (hu, expected_code)
    assert f"{hu} HU ({level})" in str(density)
    assert result in str(density)
    assert deserialize(Density, serialize(density)) == density


def test_study_density_prefers_undeformed_bodies_near_l1():
    bodies = [BodyDensity(level, hu) for level, hu in {"T5": 200, "T12": 120, "L1": 20, "L2": 130, "L4": 90}.items()]
    assert (compute_study_density(bodies, Exam()).hu, compute_study_density(bodies, Exam()).extent) == (
        120,
        "T12, L1, L2",
    )
    deformed = BodyDensity("L1", 170, is_deformed=True)
    assert compute_study_density([deformed, bodies[-1]], Exam()).extent == "L4"
    assert compute_study_density([bodies[0], deformed], Exam()).withheld.code == "deformed"
    assert compute_study_density([], Exam()) is None


def test_region_outlines_are_closed_and_in_trabecular_bone():
    for outline_ras in compute_region_outlines_ras(get_analyzed_phantom().vertebrae[L2_INDEX].body):
        assert outline_ras[0] == pytest.approx(outline_ras[-1])
        assert np.linalg.norm(np.ptp(outline_ras, axis=0)) > 20
        assert get_phantom()[1].sample(outline_ras) == pytest.approx(140, abs=50)


def test_figure_outlines_region_in_all_six_panels():
    pixels = np.asarray(Image.open(io.BytesIO(render_density(get_analyzed_phantom(), get_phantom()[1]))))
    assert all(panel.sum() > 50 for panel in np.array_split((pixels == (0xFF, 0xE1, 0x4D)).all(-1), 6, axis=1))
    assert render_density(get_analyzed_phantom(), None) is None


@needs_data
def test_low_density_myelogram_suggests_osteoporosis_without_metal():
    study, _ = load_real_case("s0009")
    assert study.density.hu == pytest.approx(75, abs=5)
    assert "suggests osteoporosis" in wording.format_headline(study)
    assert not any(finding.foreign_material for finding in study.vertebrae)


@needs_data
def test_omits_density_of_sclerotic_bodies():
    study, _ = load_real_case("verse014")
    expected_hu = pytest.approx(88, abs=15)
    assert get_densities(study) == {"L1": None, "L2": expected_hu, "L3": expected_hu, "L4": expected_hu, "L5": None}
    assert "no density for L1, L5, where much of the body is sclerotic" in study.warnings


@needs_data
def test_aortic_contrast_withholds_interpretation():
    study, ct = load_real_case("example")
    assert [get_densities(study)[level] for level in ("L3", "L4")] == pytest.approx([110, 110], abs=5)
    assert (study.density.contrast, study.density.interpretation.code) == (None, "indeterminate")
    points_ras, voxels = ct.to_ras(np.moveaxis(np.indices(ct.voxels.shape), 0, -1)), ct.voxels.copy()
    for body in (finding.body for finding in study.assessed):
        offsets_mm = body.frame.to_local(points_ras) - (-10, body.depth_mm / 2 + 13, 0)
        voxels[(np.linalg.norm(offsets_mm[..., :2], axis=-1) < 9) & (np.abs(offsets_mm[..., 2]) < 16)] = 150
    enhanced = measure_density(replace(ct, voxels=voxels), study).density
    assert (enhanced.hu, enhanced.contrast, enhanced.withheld.code) == (study.density.hu, True, "contrast")


@needs_data
@pytest.mark.parametrize(("shift_ras", "side"), [((5, 0, 0), "left"), ((0, -9, 0), "front"), ((0, 0, 4), "feet")])
def test_offset_masks_give_offset_warning_instead_of_density(shift_ras, side):
    study, ct = load_real_case("verse014")
    study = measure_density(translate_ct(ct, shift_ras), study)
    [(reported_mm, reported_side)] = re.findall(r"about (\d+) mm off .* towards the (\w+)$", *study.warnings)
    assert (int(reported_mm), reported_side) == (pytest.approx(np.linalg.norm(shift_ras), abs=1), side)
    assert (study.density, set(get_densities(study).values()), study.is_of_another_ct) == (None, {None}, False)


@needs_data
@pytest.mark.parametrize(("name", "other_name"), [("verse014", "s0009"), ("s0009", "example"), ("example", "verse014")])
def test_rejects_other_patients_ct_despite_alignment(name, other_name):
    (study, _), (other_study, ct) = load_real_case(name), load_real_case(other_name)
    center_ras, other_center_ras = (
        {finding.level: finding.center_ras for finding in source.vertebrae}["L2"] for source in (study, other_study)
    )
    study = measure_density(
        translate_ct(ct, np.subtract(center_ras, other_center_ras)), replace(study, exam=Exam("their ID"))
    )
    assert (study.is_of_another_ct, study.exam, study.density) == (True, Exam(), None)


@needs_data
def test_accepts_rough_mask_on_low_contrast_bone():
    study, ct = load_real_case("verse014")
    masks = roughen_surfaces([finding.mask for finding in study.vertebrae])
    study = replace(
        study,
        vertebrae=tuple(replace(finding, mask=mask) for finding, mask in zip(study.vertebrae, masks, strict=True)),
    )
    study = measure_density(replace(ct, voxels=np.minimum(ct.voxels, 0.3 * ct.voxels)), study)
    assert not study.is_of_another_ct
    assert study.density.hu < 40
