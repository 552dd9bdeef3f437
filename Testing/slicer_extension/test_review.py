"""Decisions, serialization and the training export, without Slicer."""

import hashlib
import json
from dataclasses import replace

import numpy as np
import pytest

from vertebra_fracture import AnalysisOptions
from vertebra_fracture.core import Grading
from vertebra_fracture.core.errors import InputError
from vertebra_fracture.core.finding import Finding
from vertebra_fracture.core.levels import LEVELS
from vertebra_fracture.core.study import ModelIdentity, Study
from vertebra_fracture.core.volume import VertebraMask, Volume
from vertebra_fracture.inputs import read_vertebrae
from VertebraFractureLib.state import review
from VertebraFractureLib.state.export import export_study
from VertebraFractureLib.state.label_map import merge_masks
from VertebraFractureLib.state.pseudonyms import ExportIdentity
from VertebraFractureLib.state.serialization import StoredStudy, deserialize_study, get_masks, serialize_study


def create_block_mask(level, index, depth=0):
    ijk_to_ras = np.eye(4)
    ijk_to_ras[2, 3] = -10 * index
    return VertebraMask(level, Volume(np.ones((3 + index, 4 + depth, 5), bool), ijk_to_ras))


def create_study(*levels, edited=None):
    findings = (
        Finding(
            level,
            (0, 0, -10 * index),
            grading=Grading(probability=0.1, fractured=False, grade=0),
            mask=create_block_mask(level, index, level == edited),
        )
        for index, level in enumerate(levels)
    )
    return Study(tuple(findings), ModelIdentity("test", "0", 0.5), "cpu")


def reanalyze_study(study, previous_study):
    """Reanalyze the masks of `study` with a fake whose probability encodes the level name that it received."""

    def analyze(masks):
        findings = (
            Finding(mask.level, (0, 0, 0), grading=Grading(probability=LEVELS.index(mask.level) / 100))
            for mask in masks
        )
        return replace(study, vertebrae=tuple(findings))

    study, dropped = review.analyze_keeping_decisions(analyze, get_masks(study), previous_study)
    assert [LEVELS[round(100 * finding.probability)] for finding in study.vertebrae] == format_names(study).split()
    return study, dropped


def export_and_read_grades(study, directory, scan="id0000000a", patient_id=""):
    export_study(study, directory / "out", ExportIdentity(scan, "Doe^Jane", patient_id, directory / "key.json"))
    return [line.split(",") for line in (directory / "out" / "grades.csv").read_text().splitlines()[1:]]


def format_names(study):
    return " ".join(finding.name for finding in study.vertebrae)


@pytest.mark.parametrize(
    ("levels", "step", "shifted"),
    [
        ("T11 T12 L1", 1, "T12 L1 L2"),
        ("T1 T2", -1, "C7 T1"),
        ("T12 T13 L1", -1, "T11 T12 T13"),
        ("L4 L5 S1 sacrum", 1, "L5 L6 S1 sacrum"),
    ],
)
def test_shifting_and_shifting_back(levels, step, shifted):
    study = create_study(*levels.split())
    shifted_study = review.shift_levels(study, step)
    assert format_names(shifted_study) == shifted
    assert review.shift_levels(shifted_study, -step) == study


def test_impossible_names_are_refused():
    with pytest.raises(InputError, match="no level above C1"):
        review.shift_levels(create_study("C1", "C2"), -1)
    with pytest.raises(InputError, match="already named L2"):
        review.rename_level(create_study("L1", "L2"), 0, "L2")


def test_an_edited_vertebra_loses_its_grade_and_keeps_its_name():
    previous_study = review.set_decision(
        review.set_decision(review.shift_levels(create_study("L1", "L2"), 1), 0, 2), 1, deformity=True
    )
    study, dropped = reanalyze_study(create_study("L1", "L2", edited="L1"), previous_study)
    assert (format_names(study), dropped) == ("L2 L3", ["L2"])
    assert [finding.is_reader_graded for finding in study.vertebrae] == [False, True]


def test_a_grade_follows_the_voxels_when_the_segments_are_renamed():
    previous_study = review.set_decision(review.shift_levels(create_study("L1", "L2"), 1), 0, 3)
    study, dropped = reanalyze_study(create_study("L2", "L3"), previous_study)
    assert (format_names(study), dropped, study.vertebrae[0].review.grade) == ("L2 L3", [], 3)


def test_names_that_would_clash_with_a_new_vertebra_are_reset():
    study, _ = reanalyze_study(create_study("L1", "L2", "L3"), review.shift_levels(create_study("L1", "L2"), 1))
    assert format_names(study) == "L1 L2 L3"


def test_a_record_reads_back_and_other_texts_are_refused():
    record = StoredStudy(
        review.set_decision(create_study("L1", "L2"), 1, 2), {"1": [1.0]}, AnalysisOptions("verse", threshold=0.3)
    )
    text = serialize_study(record)
    assert deserialize_study(text) == record
    assert np.array_equal(
        deserialize_study(text).study.vertebrae[1].mask.volume.voxels, create_block_mask("L2", 1).volume.voxels
    )
    with pytest.raises(InputError, match=r"format 3 .* update VertebraFracture"):
        deserialize_study(json.dumps(json.loads(text) | {"format": 3}))
    with pytest.raises(InputError, match="damaged"):
        deserialize_study(text[:200])


def test_masks_on_different_grids_are_joined_in_place():
    fine = create_block_mask("L1", 0)
    coarse = replace(fine, volume=Volume(fine.volume.voxels, np.diag([-2.0, 2, 2, 1]) + np.eye(4, k=3) * 30))
    joined = merge_masks([fine, coarse])
    assert joined.sample(np.array([[1.0, 1, 1], [28, 3, 4], [15, 3, 4]]), order=0).tolist() == [1, 2, 0]


def test_a_corrected_shape_confirms_the_grade_and_goes_with_it(tmp_path):
    study = create_study("L1")
    study = replace(study, vertebrae=(study.vertebrae[0].with_values(grade=2, shape="wedge"),))
    corrected = review.correct_shape(study, 0, "crush")
    assert export_and_read_grades(corrected, tmp_path)[0][2:5] == ["L1", "2", "crush"]
    assert review.correct_shape(corrected, 0, "wedge") == review.set_decision(study, 0, 2)
    assert review.set_decision(corrected, 0, 3).vertebrae[0].effective_shape == "crush"
    assert review.set_decision(corrected, 0) == study


def test_an_export_replaces_only_its_own_scan_and_holds_only_the_readers_grades(tmp_path):
    export_and_read_grades(review.set_decision(create_study("L1", "L2"), 0, 3), tmp_path, "a")
    export_and_read_grades(review.set_decision(create_study("T1"), 0, deformity=True), tmp_path, "b")
    rows = export_and_read_grades(
        review.set_decision(review.shift_levels(create_study("L1", "L2"), 1), 0, 1), tmp_path, "a"
    )
    assert [row[:4] for row in rows] == [["b", "", "T1", "0"], ["a", "", "L2", "1"], ["a", "", "L3", ""]]
    assert [mask.level for mask in read_vertebrae(tmp_path / "out" / "a_seg.nii.gz")] == ["L2", "L3"]


def test_a_patient_has_one_random_name_whose_key_stays_outside(tmp_path):
    export_and_read_grades(create_study("L1"), tmp_path, "a", "MRN-4711")
    export_and_read_grades(create_study("L1"), tmp_path, "b", "MRN-4712")
    first, other, same = (row[1] for row in export_and_read_grades(create_study("L1"), tmp_path, "c", "MRN-4711"))
    assert (
        first == same != other
        and first != export_and_read_grades(create_study("L1"), tmp_path / "elsewhere", "a", "MRN-4711")[0][1]
    )
    exported = str(sorted((tmp_path / "out").iterdir())) + (tmp_path / "out" / "grades.csv").read_text()
    assert "MRN" not in exported and "Doe" not in exported
    key = json.loads((tmp_path / "key.json").read_text())
    assert (key["patients"]["MRN-4711"], key["scans"]["a"]) == (first, "Doe^Jane")
    with pytest.raises(InputError, match="holds the key"):
        export_study(create_study("L1"), tmp_path, ExportIdentity("a", "", "", tmp_path / "key.json"))


def test_an_export_of_the_first_release_is_replaced_and_its_patient_stays_one(tmp_path):
    hashed = "patient-" + hashlib.sha256(b"MRN").hexdigest()[:8]
    export_and_read_grades(create_study("L1"), tmp_path, "Doe+id0000000a")
    export_and_read_grades(create_study("L1"), tmp_path, "Doe again+id0000000b")
    table = tmp_path / "out" / "grades.csv"
    table.write_text(table.read_text().replace(",,L1", f",{hashed},L1"))
    unchanged, renewed = export_and_read_grades(create_study("L1"), tmp_path, "id0000000a", "MRN")
    assert (unchanged[0], renewed[0]) == ("Doe again+id0000000b", "id0000000a") and unchanged[1] == renewed[1] != hashed
    assert not (tmp_path / "out" / "Doe+id0000000a_seg.nii.gz").exists()


def test_an_export_leaves_another_grades_table_alone(tmp_path):
    (table := tmp_path / "out" / "grades.csv").parent.mkdir()
    table.write_text("scan;level;grade\nmine;L1;2\n")
    with pytest.raises(InputError, match="choose another directory"):
        export_and_read_grades(create_study("L1"), tmp_path)
    assert list(table.parent.iterdir()) == [table] and "mine" in table.read_text()


def test_edited_mask_stays_locked_in_later_analyses_and_in_a_saved_scene():
    edited = create_study("L1", "L2", edited="L1")
    first, _ = reanalyze_study(edited, create_study("L1", "L2"))
    stored = deserialize_study(serialize_study(StoredStudy(first, {}, AnalysisOptions())))
    second, _ = reanalyze_study(edited, stored.study)
    assert [[mask.is_locked for mask in get_masks(study)] for study in (first, second)] == [[True, False]] * 2
