"""Dual-energy, low-voltage and prone series. The factors that scale the bone are estimates, not measurements."""

from dataclasses import replace

import numpy as np
import pytest
from pydicom import Dataset

import vertebra_fracture
from example_studies import get_analyzed_phantom, get_phantom
from input_files import write_series
from shared_data import DATA, needs_data
from vertebra_fracture.core import Exam, Volume
from vertebra_fracture.core.density import WithholdReason
from vertebra_fracture.densitometry import add_density
from vertebra_fracture.inputs import parse_exam, read_ct, read_study
from vertebra_fracture.outputs import wording


def create_dataset(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def scale_bone(ct, factor, max_hu=np.inf):
    voxels = np.where(ct.voxels > 40, 40 + (ct.voxels - 40.0) * factor, ct.voxels)
    return Volume(voxels.clip(max=max_hu).astype(np.int16), ct.ijk_to_ras)


def measure_density(study, ct, **exam):
    findings = tuple(finding.with_values(density_hu=None, foreign_material=None) for finding in study.vertebrae)
    return add_density(replace(study, vertebrae=findings, density=None, warnings=(), exam=Exam(**exam)), ct)


VMI_40 = {"MultienergyCTCharacteristicsSequence": [create_dataset(MonoenergeticEnergyEquivalent=40.0)]}
CALCIUM_REMOVED = {"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "MAT_REMOVED"], "RescaleType": "HU_MOD"}


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (VMI_40, Exam(energy_kev=40)),
        (CALCIUM_REMOVED, Exam(material_image="material-removed")),
        ({"SharedFunctionalGroupsSequence": [create_dataset(**VMI_40)]}, Exam(energy_kev=40)),
        ({"RescaleType": "Z_EFF"}, Exam(material_image="effective atomic number")),
        ({"SeriesDescription": "MonoE 190keV[HU]"}, Exam(energy_kev=190)),
        ({"SeriesDescription": "Abdomen_VNC_3.0"}, Exam(material_image="virtual non-contrast")),
        ({"SeriesDescription": "Water(Calcium)"}, Exam(material_image="material-specific")),
        ({"SeriesDescription": "Calcium score, iodine 350", "RescaleType": "US"}, Exam()),
        ({"PatientPosition": "FFP"}, Exam(position="prone")),
        ({"PatientPosition": "HFDR"}, Exam(position="right decubitus")),
    ],
)
def test_headers(attributes, expected):
    assert parse_exam(create_dataset(Modality="CT", **attributes)) == expected


def test_the_conventional_series_is_selected(tmp_path):
    ct = Volume(np.full((8, 8, 8), -1000), np.eye(4))
    in_order_of_preference = [{"KVP": 120}, {"KVP": 80}, {"SeriesDescription": "70 keV"}, VMI_40, CALCIUM_REMOVED]
    for index, attributes in reversed(list(enumerate(in_order_of_preference))):
        datasets, _ = write_series(ct, tmp_path, prefix=f"IM{9 - index}", **attributes)
        assert read_study(tmp_path).exam == parse_exam(datasets[0])


def test_a_material_image_gets_no_density():
    study = measure_density(
        get_analyzed_phantom(), scale_bone(get_phantom()[1], 0.5), material_image="material-removed"
    )
    assert study.density is None and {finding.density_hu for finding in study.vertebrae} == {None}
    assert "material-removed image; give the conventional series" in study.warnings[0]


@pytest.mark.parametrize(("energy_kev", "factor"), [(40, 2.4), (70, 1), (190, 0.5)])
def test_a_monoenergetic_density_is_interpreted_only_near_70_kev(energy_kev, factor):
    ct = scale_bone(get_phantom()[1], factor)
    study = measure_density(get_analyzed_phantom(), ct, energy_kev=energy_kev, kvp=140)
    assert study.density.withheld is (None if energy_kev == 70 else WithholdReason.MONOENERGETIC)
    assert any(f"{energy_kev} keV" in warning for warning in study.warnings) == (energy_kev != 70)


@pytest.mark.parametrize(
    ("exam", "factor", "max_hu", "expected"),
    [({"kvp": 80}, 1.45, 3071, True), ({"energy_kev": 40}, 2.4, 30_000, True), ({"energy_kev": 40}, 2.4, 3071, None)],
)
def test_metal_is_never_reported_absent_at_a_low_energy(exam, factor, max_hu, expected):
    study, ct = get_analyzed_phantom(), scale_bone(get_phantom()[1], factor, max_hu)
    center_ijk = np.rint(ct.to_ijk(np.array(study["L2"].center_ras))).astype(int)
    ct.voxels[tuple(slice(index - 1, index + 2) for index in center_ijk)] = max_hu
    assert measure_density(study, ct, **exam)["L2"].foreign_material is expected


@needs_data
def test_real_bone_at_a_low_energy_is_not_metal_or_cement():
    ct = read_ct(DATA / "more/ct/sub-verse012_ct.nii.gz")
    study = vertebra_fracture.analyze(DATA / "train/verse/sub-verse012_seg-vert_msk.nii.gz")
    for factor, exam in ((1.45, {"kvp": 80}), (2.4, {"energy_kev": 40})):
        scaled = scale_bone(ct, factor)
        assert any(finding.foreign_material for finding in measure_density(study, scaled).vertebrae)
        assert {finding.foreign_material for finding in measure_density(study, scaled, **exam).assessed} == {False}


def test_angles_name_the_patient_position(tmp_path):
    spine, ct = get_phantom()
    write_series(ct, tmp_path, PatientPosition="HFP")
    text = wording.format_findings(vertebra_fracture.analyze(spine, tmp_path, "verse"))
    assert ", prone)" in text and "supine" not in text
    assert get_analyzed_phantom().coronal_cobb.extent.endswith(", recumbent")
