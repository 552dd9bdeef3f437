import json

import pytest

from vertebra_fracture import InputError
from vertebra_fracture.core.levels import SNOMED_CT, get_level_warnings
from vertebra_fracture.inputs.conventions import CONVENTIONS
from vertebra_fracture.inputs.label_table import read_labels
from vertebra_fracture.inputs.names import parse_level

TAG = "Anatomy list~SCT^123037004^Anatomical Structure~SCT^{}^Some name~^^~Anatomic codes~SCT^{}^Region~^^"


@pytest.mark.parametrize(
    ("text", "level"),
    [
        ("vertebrae_L1", "L1"), ("L1 vertebra", "L1"), ("vertebrae_T12.nii.gz", "T12"), (" l 5 ", "L5"), ("Th7", "T7"),
        ("LWK 2", "L2"), ("C01", None),
        ("T07", "T7"), ("case_3_vertebrae_T13.NII", "T13"), ("Segmentation-L6 vertebra-label.nrrd", "L6"),
        ("First lumbar vertebra", "L1"), ("Sacrum", "sacrum"), ("vertebrae_S1", "S1"),
        (TAG.format(SNOMED_CT["T4"], ""), "T4"), (TAG.format("4147007", SNOMED_CT["T4"]), None),
        ("vertebrae", None), ("vertebrae_body", None), ("lumbar vertebral column", None), ("rib_left_1", None),
        ("L1-L2 disc", None), ("L1 cement", None), ("T1_2", None), ("L7", None), ("s0001", None), ("", None),
    ],
)  # fmt: skip
def test_parse_level(text, level):
    assert parse_level(text) == level


def test_every_snomed_code_names_its_level():
    assert [parse_level(code) for code in SNOMED_CT.values()] == list(SNOMED_CT)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("VerSe", {1: "C1", 8: "T1", 20: "L1", 25: "L6", 26: "sacrum", 28: "T13"}),
        ("SPINEPS", {20: "L1", 120: None, 220: None}),
        ("ctspine1k", {20: "L1"}),
        ("moose", {25: "L6", 26: None, 27: None, 28: "sacrum"}),
        ("totalsegmentator", {25: "sacrum", 26: "S1", 27: "L5", 31: "L1", 43: "T1", 50: "C1", 51: None}),
        ("total_v3", {26: "L6", 27: "L5"}),
        ("totalsegmentator-v1", {18: "L5", 22: "L1", 34: "T1", 41: "C1", 92: "sacrum"}),
        ("vertebrae_pp", {1: "C1", 24: "L5", 25: None}),
        ("totalsegmentator-vertebrae_mr", {1: "sacrum", 2: "L5", 25: "C1"}),
        ("VISTA3D", {33: "L5", 38: "T12", 56: "C1", 97: "sacrum", 127: "S1", 131: "L6"}),
        ("skellytour", {14: "C1", 37: "L5", 38: None}),
        ("skellytour_high", {36: "C1", 59: "L5"}),
        ("TotalSpineSeg", {11: "C1", 18: None, 21: "T1", 32: "T12", 41: "L1", 50: "sacrum"}),
        ("AbdomenAtlas", {1: "L5", 24: "C1"}),
    ],
)
def test_conventions(name, expected):
    assert {number: read_labels(name).get(number) for number in expected} == expected


@pytest.mark.parametrize(
    ("task", "convention"),
    [("total", "totalsegmentator"), ("total_v1", "totalsegmentator-v1"), ("vertebrae_mr", "totalsegmentator-mr")],
)
def test_conventions_equal_totalsegmentators_own_tables(task, convention):
    names = pytest.importorskip("totalsegmentator.map_to_binary").class_map[task]
    assert {number: parse_level(name) for number, name in names.items() if parse_level(name)} == CONVENTIONS[convention]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "7,T12\n9,L1\n5,liver\n"),
        ("a.csv", "\ufeffMy labels, 2024;\r\n\r\nLevel;Label\r\nt12;7,0\r\n;\r\n l1 ; 9 \r\n"),
        ("a.csv", ',label,level,note\n0,7,T12,"a, b"\n1,9,L1,\n'),
        ("a.tsv", "7\tT12 vertebra\n9\tL1 vertebra"),
        ("a.txt", "7: T12\n9.0E+00: L1\n"),
        ("a.ctbl", "# Color table\n0 background 0 0 0 0\n7 T12_vertebra 1 2 3 255\n9 L1_vertebra 4 5 6 255\n"),
        ("snap.txt", '# IDX -R- LABEL\n    7   255 0 0   1 1 1   "T12 vertebra"\n    9   0 255 0   1 1 1   "L1"\n'),
        ("a.json", '{"7": "T12", "9": "vertebrae_L1"}'),
        ("a.json", '{"T12": 7, "L1": 9, "L7": 47, "L1-S": 5, "vertebrae L6 (deprecated)": 131}'),
        ("dataset.json", json.dumps({"name": "x", "labels": {"background": 0, "T12": 7, "L1": 9}})),
    ],
)
def test_label_table_format_variants(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_labels(tmp_path / name, used_numbers={5, 7, 9}) == {7: "T12", 9: "L1"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"7,T12\n7,L1\n", "line 2: 7 is both T12 and L1"),
        ("a.csv", b"7,T12\n9,L7\n", "line 2: 'L7' is not a level"),
        ("a.csv", b"7,T12\n9,L1 fractured\n", "line 2: 'L1 fractured' is not a level"),
        ("a.csv", b"7,T12\n9.5,L1\n", "line 2 has a level but no integer"),
        ("a.csv", b"7,T12\n8,L1\n9;L2\n", "line 3"),
        ("a.csv", b"1,7,T12\n", "line 1 has several numbers"),
        ("a.csv", b"7,T12\n#N/A,L1\n", "line 2 has a level but no integer"),
        ("a.csv", b"0,T12\n", "background"),
        ("a.csv", b"5,liver\n", "no number to a level"),
        ("a.csv", "7,T12".encode("utf-16"), "UTF-8"),
        pytest.param("a.csv", b"7,T12\n" * 200_000, "limit", id="too large"),
        ("a.json", b'{"7": "T12", "7": "L1"}', "both"),
        ("a.json", b'{"7": ', "not valid JSON"),
        ("a.json", b"[7]", "object"),
    ],
)
def test_invalid_label_table_is_rejected(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_labels(tmp_path / name, used_numbers={7, 9})


def test_unknown_convention_error_lists_conventions():
    with pytest.raises(InputError, match="verse, spineps"):
        read_labels("versa")


@pytest.mark.parametrize(
    ("levels", "expected_prefixes"),
    [
        ("", []),
        ("T12 L1 L2 L3 L4 L5 sacrum", []),
        ("L1 T10 T11", ["the names skip T12"]),
        ("L4 S1", ["the names skip L5"]),
        ("T12 T13 L2", ["the names skip L1", "transitional anatomy (T13)"]),
        ("L5 L6", ["transitional anatomy (L6)"]),
    ],
)
def test_skipped_and_transitional_levels_give_warnings(levels, expected_prefixes):
    assert [warning.partition(":")[0] for warning in get_level_warnings(levels.split())] == expected_prefixes
