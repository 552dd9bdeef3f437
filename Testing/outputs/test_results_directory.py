import csv
import json
import os
import resource
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from example_studies import LEVELS, create_finding, create_study, get_analyzed_phantom, hash_directory
from vertebra_fracture import InputError, OutputError
from vertebra_fracture.core.reasons import Doubt, Reason
from vertebra_fracture.core.review import Review
from vertebra_fracture.core.study import Gap
from vertebra_fracture.outputs import write_results
from vertebra_fracture.outputs.results import study_from_json, study_to_json
from vertebra_fracture.outputs.results_directory import read_results

NOBODY_UID = 65534


def get_partial_study(count):
    study = get_analyzed_phantom()
    return replace(study, vertebrae=study.vertebrae[:count])


def test_json_round_trip_preserves_results():
    first, *others = get_analyzed_phantom().vertebrae
    first = replace(first, review=Review(2, False, "T10"), doubts=(Doubt.HOLES,))
    gaps = (Gap("L3", "L5", (1.0, 2.0, 3.0)),)
    study = replace(
        get_analyzed_phantom(),
        vertebrae=(first, *others, create_finding("L5", reason=Reason.CUT)),
        gaps=gaps,
        warnings=('odd [\n  1, "é"',),
    )
    restored = study_from_json(study_to_json(study))
    assert restored == study
    outlines = [f.body.compute_outline_ras(f.expected_mm) for f in (first, restored.vertebrae[0])]
    np.testing.assert_allclose(*outlines, atol=0.01)


@pytest.mark.parametrize(
    ("text", "cause"), [('{"format": 2}', "format 2"), ('{"format": 1', "damaged"), ("[]", "damaged")]
)
def test_newer_or_damaged_results_are_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        study_from_json(text)


def test_json_and_csv_hold_the_documented_fields(tmp_path):
    write_results(
        create_study(create_finding("L1", 3), create_finding("L5", reason=Reason.CUT)), tmp_path, report=False
    )
    document = json.loads((tmp_path / "results.json").read_text())
    assessed, other = document["vertebrae"]
    assert (document["format"], document["model"]["name"]) == (1, "example")
    assert assessed.items() >= {
        "level": "L1", "status": "assessed", "reason": None, "probability": 0.98, "fractured": True, "grade": 3,
        "shape": "wedge", "heights_mm": {"anterior": 13.0, "middle": 24.0, "posterior": 26.0}, "height_loss": 0.5,
        "density_hu": None, "center_ras": [1.0, -40.2, 310.5],
    }.items()  # fmt: skip
    assert (
        other.items()
        >= {"status": "not_assessed", "reason_code": "cut", "probability": None, "fractured": None}.items()
    )
    rows = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert [(r["level"], r["fractured"], r["center_a"]) for r in rows] == [("L1", "true", "-40.2"), ("L5", "", "-40.2")]


def test_second_run_removes_previous_outputs_and_keeps_user_files(tmp_path):
    write_results(
        get_analyzed_phantom(), tmp_path, extras=[lambda directory: (directory / "extra.png").write_text("x")]
    )
    assert len(list(tmp_path.glob("models/*_reconstruction.vtp"))) == len(LEVELS)
    models = {f"models/{path.name}" for path in tmp_path.glob("models/T11_*")}
    for user_file in ("notes.txt", "models/L4_points.vtp"):
        (tmp_path / user_file).write_text("mine")
    (tmp_path / ".vertebra-fracture-draft-killed").mkdir()
    write_results(get_partial_study(1), tmp_path, report=False)
    assert set(hash_directory(tmp_path)) == {
        "results.json",
        "results.csv",
        "notes.txt",
        "models",
        "models/L4_points.vtp",
        *models,
    }


def test_foreign_report_is_kept(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    for _ in range(2):
        write_results(create_study(create_finding("L1")), tmp_path, report=False)
    assert (tmp_path / "report.html").read_text() == "mine"


def test_edited_index_cannot_delete_files_outside_the_directory(tmp_path):
    directory, outside = tmp_path / "out", tmp_path / "scan.nii"
    directory.mkdir()
    outside.write_text("mine")
    previous = {"software": "vertebra-fracture 0.1.0", "files": ["../scan.nii", str(outside)]}
    (directory / "results.json").write_text(json.dumps(previous))
    write_results(create_study(create_finding("L1")), directory, report=False)
    assert outside.read_text() == "mine"


@pytest.mark.parametrize("name", ["results.json", "results.csv", "report.html"])
def test_user_file_with_an_output_name_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text(json.dumps({"files": ["scan.nii"]}))
    before = hash_directory(tmp_path)
    with pytest.raises(InputError, match=f"{name} was not written by VertebraFracture"):
        write_results(create_study(create_finding("L1")), tmp_path)
    assert hash_directory(tmp_path) == before


def test_edited_output_is_kept(tmp_path):
    write_results(create_study(create_finding("L1")), tmp_path, report=False)
    edited = (tmp_path / "results.csv").read_text() + "my note"
    (tmp_path / "results.csv").write_text(edited)
    write_results(create_study(create_finding("L2")), tmp_path, report=False)
    assert (tmp_path / "results_earlier.csv").read_text() == edited
    assert "L2" in (tmp_path / "results.csv").read_text()


def test_an_input_is_neither_removed_nor_replaced(tmp_path):
    def create_extras(text):
        return [lambda staging: (staging / "seg.dcm").write_text(text)]

    write_results(create_study(create_finding("L1")), tmp_path, report=False, extras=create_extras("first"))
    restored = create_study(create_finding("L1"), inputs=(tmp_path / "seg.dcm",))
    write_results(restored, tmp_path, report=False, extras=create_extras("second"))
    assert [path.read_text() for path in sorted(tmp_path.glob("*.dcm"))] == ["first", "second"]
    write_results(create_study(create_finding("L1")), tmp_path, report=False)
    assert [path.read_text() for path in tmp_path.glob("*.dcm")] == ["first"]


def test_reviews_carry_over_to_the_same_mask_or_are_backed_up(tmp_path):
    write_results(create_study(create_finding("L1", review=Review(2), mask_mm3=9.0)), tmp_path, report=False)
    assert (
        write_results(create_study(create_finding("L1", mask_mm3=9.0)), tmp_path, report=False).category == "fracture"
    )
    assert set(hash_directory(tmp_path)) == {"results.json", "results.csv"}
    changed = write_results(create_study(create_finding("L1", mask_mm3=8.0)), tmp_path, report=False)
    assert (changed.category, len(changed.warnings)) == ("clean", 1)
    assert study_from_json((tmp_path / "results_earlier.json").read_text()).vertebrae[0].review == Review(2)


def test_failed_export_only_adds_a_warning(tmp_path):
    study = replace(get_analyzed_phantom(), series=(tmp_path / "gone1.dcm", tmp_path / "gone2.dcm"))
    (warning,) = write_results(study, tmp_path, report=False, models=False, dicom=True).warnings
    assert "left out the DICOM" in warning
    assert set(hash_directory(tmp_path)) == {"results.json", "results.csv"}


def test_concurrent_runs_leave_one_complete_set(tmp_path):
    def write_study(number):
        extras = [lambda staging: (staging / f"{number}.txt").write_text("x")]
        write_results(create_study(create_finding(f"T{number}")), tmp_path, report=False, extras=extras)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_study, range(1, 13)))
    level = read_results(tmp_path).vertebrae[0].level
    assert set(hash_directory(tmp_path)) == {"results.json", "results.csv", f"{level[1:]}.txt"}
    assert f"\n{level}," in (tmp_path / "results.csv").read_text()


def test_run_killed_during_commit_loses_no_review(tmp_path):
    write_results(create_study(create_finding("L1", review=Review(2))), tmp_path, report=False)
    for part in ("old", "new"):
        (staging := tmp_path / ".vertebra-fracture-draft-" / part).mkdir(parents=True)
        (staging / "results.json").write_text((tmp_path / "results.json").read_text())
    (tmp_path / "results.json").unlink()
    assert write_results(create_study(create_finding("L1")), tmp_path, report=False).vertebrae[0].review == Review(2)


def test_results_of_release_0_1_open_with_a_true_height_loss(tmp_path):
    shutil.copy(Path(__file__).with_name("results_0.1.0.json"), tmp_path / "results.json")
    stored, study = json.loads((tmp_path / "results.json").read_text()), read_results(tmp_path)
    assert [finding.reason for finding in study.vertebrae] == [Reason.CUT, None, None]
    _, wedge, reviewed = study.vertebrae
    assert (reviewed.review, reviewed.doubts) == (Review(2), (Doubt.SPILL,))
    assert (wedge.grade, wedge.measured_height_loss) == (2, stored["vertebrae"][1]["measured_height_loss"])
    assert (
        wedge.height_loss
        == 1 - wedge.lowest_height_mm / wedge.reference_height_mm
        != stored["vertebrae"][1]["height_loss"]
    )
    assert study_from_json(study_to_json(study)) == study


@contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("byte_count", [0, 100_000])
def test_full_disk_leaves_the_previous_set_intact(tmp_path, byte_count):
    write_results(get_partial_study(2), tmp_path, report=False)
    before = hash_directory(tmp_path)
    with pytest.raises(OutputError, match=r"cannot write to .*: File too large"), limit_file_size(byte_count):
        write_results(get_analyzed_phantom(), tmp_path, report=False)
    assert hash_directory(tmp_path) == before


def test_failure_during_commit_is_rolled_back(tmp_path):
    def write_subdirectory(staging):
        (staging / "more").mkdir()
        (staging / "more/extra.txt").touch()

    write_results(get_partial_study(1), tmp_path, report=False)
    (tmp_path / "more").write_text("a file, where a directory is needed")
    before = hash_directory(tmp_path)
    with pytest.raises(OutputError, match="cannot write to"):
        write_results(get_partial_study(2), tmp_path, report=False, extras=[write_subdirectory])
    assert hash_directory(tmp_path) == before


def test_unwritable_directory_is_refused():
    with tempfile.TemporaryDirectory() as name:
        directory, user = Path(name), os.geteuid()
        write_results(create_study(create_finding("L1")), directory, report=False, models=False)
        before = hash_directory(directory)
        directory.chmod(0o555)
        os.seteuid(user or NOBODY_UID)  # root may write anywhere
        try:
            with pytest.raises(OutputError, match=r"cannot write to .*(not writable|Permission denied)"):
                write_results(create_study(create_finding("L2")), directory, report=False, models=False)
        finally:
            os.seteuid(user)
        assert hash_directory(directory) == before


@pytest.mark.parametrize("indent", [None, 1])
def test_an_edited_results_json_is_kept_and_an_unedited_one_is_not(tmp_path, indent):
    study, path = create_study(create_finding("L1")), tmp_path / "results.json"
    for _ in range(2):
        write_results(study, tmp_path, report=False)
    assert set(hash_directory(tmp_path)) == {"results.json", "results.csv"}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"note": "seen by Dr Y"}, indent=indent))
    write_results(study, tmp_path, report=False)
    assert "Dr Y" in (tmp_path / "results_earlier.json").read_text()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_kill_during_the_first_write_leaves_no_orphan(tmp_path):
    def write_extra(name):
        return [lambda staging: (staging / name).write_text(name)]

    study, move = create_study(create_finding("L1")), Path.replace
    if (pid := os.fork()) == 0:
        try:
            Path.replace = lambda source, target: os._exit(0) if target.name == "results.json" else move(source, target)
            write_results(study, tmp_path, report=False, extras=write_extra("first.txt"))
        finally:
            os._exit(1)
    assert os.waitpid(pid, 0)[1] == 0 and (tmp_path / "first.txt").exists()
    write_results(study, tmp_path, report=False, extras=write_extra("second.txt"))
    assert set(hash_directory(tmp_path)) == {"results.json", "results.csv", "second.txt"}
