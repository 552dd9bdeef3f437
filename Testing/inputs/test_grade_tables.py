import csv
import unicodedata

import openpyxl
import pytest

from shared_data import DATA, needs_data
from vertebra_fracture.core.errors import InputError
from vertebra_fracture.inputs.tables import sheets
from vertebra_fracture.inputs.tables.grades import GradeLabel, read_grades
from vertebra_fracture.inputs.tables.keys import get_patient_key, get_scan_key, parse_split

TABLE = "scan,patient,split,level,grade,shape\nzoé,p1,train,T12,0,none\nzoé,p1,train,L1,3,wedge\n007,p2,test,L2,x,x\n"
LABELS = {"zoé": {"T12": GradeLabel(0), "L1": GradeLabel(3, "wedge")}, "7": {"L2": GradeLabel(None)}}
TABLE_VARIANTS = {
    "clean": TABLE,
    "semicolons": TABLE.replace(",", ";"),
    "tabs": TABLE.replace(",", "\t"),
    "bom and crlf": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "upper case": TABLE.upper(),
    "lower case": TABLE.lower(),
    "empty rows": TABLE.replace("\n", "\n\n,,,,,\n"),
    "title": "Grades; read in May, twice\n\n" + TABLE,
    "spaces": TABLE.replace(",", " , "),
    "decimal commas": TABLE.replace(",", ";").replace(";3;", ";3,0;"),
    "floats": TABLE.replace(",3,", ",3.0,"),
    "exponents": TABLE.replace(",3,", ",3.00E+00,"),
    "padded with NUL": TABLE.replace("zoé", "zoé\0"),
    "two files joined": TABLE + TABLE,
    "decomposed accents": unicodedata.normalize("NFD", TABLE),
    "lost zeros": TABLE.replace("007", "7"),
    "other headings": TABLE.replace("scan", "Study ID").replace("grade", "Genant grade (0-3)"),
    "an ungraded row": TABLE + "zoé,p1,train,L2,,\n",
    "Th for thoracic": TABLE.replace("T12", "Th 12"),
    "Th columns and a total": "scan,patient,split,Th12,Genant L1,L2 grade,L1 shape,L1 HU,grade\n"
    "zoé,p1,train,0,3,,wedge,80,3\n7,p2,test,,,x,,,\nTotal,,,0,3,0,,,\n,Mean (n = 2):,,0,1.5,0,,,\n",
    "a row per scan": "scan,patient,split,T12,L1,L2,L1_fx-s\nzoé,p1,training,0,3,,1\n7,p2,test,,,x,\n",
}


def parse_table(tmp_path, text):
    (tmp_path / "grades.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_grades(tmp_path / "grades.csv")


@pytest.mark.parametrize("variant", TABLE_VARIANTS)
def test_table_format_variants(tmp_path, variant):
    grades = parse_table(tmp_path, TABLE_VARIANTS[variant])
    assert (grades.labels, grades.scans) == (LABELS, set(LABELS))
    assert grades.patients == {"zoé": "p1", "7": "p2"}
    assert grades.splits == {"zoé": "train", "7": "test"}


def test_workbook_with_title_and_cover_sheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in [["Our grades"], [], *csv.reader(TABLE.splitlines())]:
        sheet.append([None, *(int(cell) if cell.isdigit() else cell for cell in row)])
    workbook.save(tmp_path / "grades.XLSX")
    assert read_grades(tmp_path / "grades.XLSX").labels == LABELS


def test_patient_column_replaces_missing_scan_column(tmp_path):
    assert parse_table(tmp_path, "patient,level,grade\nA,L1,2\n").labels == {"a": {"L1": GradeLabel(2)}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TABLE.replace(",3,", ",0.5,"), "row 3: the grade '0.5'"),
        (TABLE.replace(",3,", ",4,"), "row 3: the grade '4'"),
        (TABLE.replace("L1", "20"), "row 3: the level '20'"),
        (TABLE.replace("wedge", "bent"), "row 3: the shape 'bent'"),
        (TABLE + "zoé,p1,train,L1,2,wedge\n", "row 5: zoé L1 is grade 2 wedge here and grade 3 wedge"),
        (TABLE + "zoé,p1,test,L2,0,\n", "row 5: the split of zoé is test here and train"),
        (TABLE + ",p1,train,L2,0,\n", "row 5: the row has a grade and names no scan"),
        (TABLE.replace("shape", "Genant"), "two columns give the grade"),
        ("scan,level\na,L1\n", "needs the columns scan, level and grade"),
        ("scan,D12,L1\na,2,0\n", "which level the column 'D12' grades"),
        ("scan,Th12 reader A,L1\na,2,0\n", "the column 'Th12 reader A'"),
        ("", "has no grades"),
        (TABLE.encode("cp1252"), "Save it as CSV UTF-8"),
    ],
)
def test_invalid_table_is_rejected_with_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        parse_table(tmp_path, text)


def test_unreadable_files_are_rejected(tmp_path):
    (tmp_path / "damaged.xlsx").write_text(TABLE)
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(sheets.MAX_TABLE_BYTES + 1)
    for name, cause in {
        "damaged.xlsx": "not a readable",
        "absent.csv": "cannot read",
        "huge.csv": "limit of 50 MB",
    }.items():
        with pytest.raises(InputError, match=cause):
            read_grades(tmp_path / name)


@needs_data
def test_published_spreadsheet_equals_its_transcription():
    published = read_grades(DATA / "ryai190138_appendixe1.xlsx")
    with (DATA / "grades.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(published.scans) == 160
    assert sum(map(len, published.labels.values())) == len(rows)
    for row in rows:
        shape = None if row["shape"] in ("none", "x") else row["shape"]
        assert published.labels[row["scan"]][row["level"]] == GradeLabel(
            None if row["grade"] == "x" else int(row["grade"]), shape
        )
        assert (published.patients[row["scan"]], published.splits[row["scan"]]) == (row["patient"], row["split"])
    assert read_grades(DATA / "grades.csv").labels == published.labels


def test_scan_patient_and_split_keys():
    name = "sub-verse400_split-verse090_seg-vert_msk.nii.gz"
    assert (get_patient_key(name), get_scan_key(name), get_scan_key("VERSE90")) == ("verse400", "verse090", "verse090")
    directory_names = ["dataset-verse19training", "dataset-02validation", "test secret", "contest", "trainee"]
    assert [parse_split(name) for name in directory_names] == ["train", "validation", "test", None, None]


@pytest.mark.parametrize("total", ["Total fractures", "Sum of grades:"])
def test_multi_word_totals_row_is_ignored(tmp_path, total):
    assert parse_table(tmp_path, f"scan,T9,T10\nTotal hip,1,0\n{total},7,0").scans == {"total hip"}


@pytest.mark.parametrize("heading", ["D_12", "Thor10", "Lumb 2"])
def test_unrecognized_level_heading_is_rejected(tmp_path, heading):
    with pytest.raises(InputError, match="unclear which level"):
        parse_table(tmp_path, f"scan,T9,{heading}\na,1,3")
