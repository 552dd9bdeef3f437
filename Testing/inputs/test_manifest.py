from datetime import datetime

import openpyxl
import pytest

from vertebra_fracture import InputError
from vertebra_fracture.core.exam import Exam
from vertebra_fracture.inputs import StudyFiles, read_manifest

MANIFEST = (
    "study,mask,ct,patient,date,age,sex,kvp,contrast\n"
    "first,m/1.nii,c/x.nii,007,2024-03-02,67,F,120,no\n"
    "second,m/2.nii,,007,2025-01-25,,,,\n"
)
FIRST_EXAM = Exam("007", "2024-03-02", 67, "F", 120.0, False)


@pytest.fixture
def directory(tmp_path):
    for name in ("m/1.nii", "m/2.nii", "c/x.nii"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def parse_manifest(directory, text, *arguments):
    (directory / "list.csv").write_text(text, encoding="utf-8")
    return read_manifest(directory / "list.csv", *arguments)


def replace_dates(first, second):
    return MANIFEST.replace("2024-03-02", first).replace("2025-01-25", second)


@pytest.mark.parametrize(
    "text",
    [
        MANIFEST,
        "\ufeffOur cohort\n\n" + MANIFEST.replace(",", ";").replace("/", "\\").replace(";67;", ";67,5;"),
        MANIFEST.replace("study,mask,ct,patient,date", "Case ID,Segmentation,CT path,Patient ID,Study date"),
        MANIFEST.replace("67,F,120,no", "067Y,female,120 kV,FALSE") + "Total,2\n",
        MANIFEST + MANIFEST,
        replace_dates("20240302", "2025/01/25 08:30"),
        replace_dates("02.03.2024", "25 Jan 2025"),
        replace_dates("02/03/2024", "25/01/2025"),
        replace_dates("3/2/2024", "1/25/2025"),
    ],
)
def test_manifest_format_variants(directory, text):
    assert parse_manifest(directory, text).studies == (
        StudyFiles("first", "007", directory / "m/1.nii", directory / "c/x.nii", FIRST_EXAM),
        StudyFiles("second", "007", directory / "m/2.nii", None, Exam("007", "2025-01-25")),
    )


def test_workbook_names_and_birth_dates_are_ignored(directory):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Mask", "Patient name", "Birth date", "Date", "Site"])
    workbook.active.append(["m/1.nii", "Doe", datetime(1950, 1, 1), datetime(2024, 3, 2), "North"])
    workbook.save(directory / "list.xlsx")
    (study,) = read_manifest(directory / "list.xlsx").studies
    assert (study.name, study.exam, study.columns) == ("1", Exam(study_date="2024-03-02"), (("Site", "North"),))


def test_missing_and_unlisted_files_are_skipped_and_name_is_sanitized(directory):
    discovery = parse_manifest(directory, "study,mask,ct\n../a,m/1.nii,c/gone.nii\n", directory)
    assert [(study.name, study.ct) for study in discovery.studies] == [("_._a", None)]
    assert {path.name: reason[:7] for path, reason in discovery.skipped.items()} == {
        "gone.nii": "no such", "2.nii": "not in ", "x.nii": "not in ",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (replace_dates("02/03/2024", "01/02/2025"), "row 2: the date '02/03/2024' is not an unambiguous date"),
        (replace_dates("45353", ""), "row 2: the date"),
        (MANIFEST.replace("second", "First"), "row 3: an earlier row has the study First"),
        (MANIFEST.replace("m/2.nii", ""), "row 3: it names neither"),
        (MANIFEST.replace("007", "1.23E+11"), "rounded the patient ID"),
        (MANIFEST.replace(",67,", ",1957,"), "the age '1957'"),
        (MANIFEST.replace(",F,", ",1,"), "the sex '1'"),
        ("study,patient\na,b\n", "needs the column mask, ct or both"),
    ],
)
def test_invalid_manifest_is_rejected_with_cause(directory, text, cause):
    with pytest.raises(InputError, match=cause):
        parse_manifest(directory, text)


def test_unknown_patients_are_not_one_patient(directory):
    discovery = parse_manifest(directory, "study,mask,patient\na,m/1.nii,Unknown\nb,m/2.nii,?")
    assert [study.patient for study in discovery.studies] == ["a", "b"]
