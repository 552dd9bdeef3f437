"""What identifies a patient reaches the results only where the user asks for it."""

import json
import shutil
from pathlib import Path

from cohort_files import RESULTS, find_secrets, read_rows, write_dicom_ct, write_mask
from vertebra_fracture.cli import main
from vertebra_fracture.outputs import read_results


def test_batch_writes_dicom_only_on_request(batch):
    write_mask("a.nii.gz")
    write_dicom_ct("dicom")
    manifest = ["study,patient,date,mask,ct", "a,PSEUDO-1,2020-01-01,a.nii.gz,dicom"]
    assert batch(manifest=manifest, report=True) == 0
    assert not find_secrets()
    assert batch("--dicom", manifest=manifest) == 0
    assert sorted(find_secrets()) == ["results/a/findings_sr.dcm", "results/a/vertebrae_seg.dcm"]
    assert batch("--dicom", "--anonymous", manifest=manifest) == 2


def test_analyze_accepts_the_dicom_option(batch):
    write_mask("a.nii.gz")
    write_dicom_ct("dicom")
    command = ["analyze", "a.nii.gz", "--ct", "dicom", "--labels", "verse", "--output", "results", "--no-report"]
    assert main([*command, "--dicom", "--anonymous"]) == 2
    assert main([*command, "--dicom"]) == 0
    assert len(list(RESULTS.glob("*.dcm"))) == 2
    assert main([*command, "--anonymous"]) == 0
    assert not find_secrets()
    assert [body["arch"] for body in json.loads((RESULTS / "results.json").read_text())["bodies"]] == [None] * 3


def test_an_anonymous_run_also_covers_studies_whose_scans_are_gone(batch, capsys):
    for name in "abc":
        loss = 0.5 * (name == "b")
        write_mask(f"scans/{name}/mask.nii.gz", loss)
        write_dicom_ct(f"scans/{name}/dicom", loss=loss, **{"PatientID": "MRN4711-2"} if name == "c" else {})
    batch("--dicom")
    Path("results/a/results.csv").write_text("MRN4711, in a note")
    shutil.rmtree("scans/b")
    assert batch("--anonymous") == 0
    assert find_secrets() == ["results/a/results_earlier.csv"]
    assert "results_earlier.csv" in capsys.readouterr().err
    assert read_results(RESULTS / "b").category == "fracture"
    assert not any(finding.arch for name in "abc" for finding in read_results(RESULTS / name))
    patients = dict(read_rows("studies.csv", "study", "patient"))
    assert patients["a"] == patients["b"] != patients["c"]
    batch("--anonymous")
    assert dict(read_rows("studies.csv", "study", "patient")) == patients
