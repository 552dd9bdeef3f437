"""The reader's measurements, notes, added vertebrae and signature reach every output."""

import csv
from dataclasses import replace

import pytest

from example_studies import get_analyzed_phantom, get_phantom
from vertebra_fracture.core import Finding, ReaderHeight, Reason, Review, Signature
from vertebra_fracture.outputs import GRADE_COLORS, get_finding_color, read_results, wording, write_results
from vertebra_fracture.outputs.dicom import write_dicom

NOTE = '=HYPERLINK("x") <b>Ödem</b>, MRI?'
SIGNATURE = Signature("Zoë \\ <i>Reader", "2024-03-02T14:05:09+01:00")


def create_height(site, height_mm):
    return ReaderHeight(site, height_mm, ((0.0, 0.0, 0.0), (0.0, 0.0, height_mm)))


@pytest.fixture(scope="module")
def signed():
    study = get_analyzed_phantom()
    t11, t12, l1, l2, l3 = study.vertebrae
    l1 = l1.with_review(grade=3, heights=(create_height("lowest", 10.0),), acuity="acute", note=NOTE)
    heights = create_height("lowest", 15.0), create_height("reference", 25.0)
    added = Finding(
        "L4", (0.0, 0.0, l3.center_ras[2] - 30), Reason.NOT_IN_MASK, review=Review(2, level="L4", heights=heights)
    )
    return replace(study, vertebrae=(t11, t12.with_review(grade=0), l1, l2, l3, added), signature=SIGNATURE)


def test_results_csv_and_report_hold_the_readers_values_beside_the_models(signed, tmp_path):
    written = write_results(signed, tmp_path, get_phantom()[1])
    assert read_results(tmp_path) == written == signed
    rows = {row["level"]: row for row in csv.DictReader((tmp_path / "results.csv").read_text("utf-8").splitlines())}
    model = get_analyzed_phantom()["L1"]
    assert float(rows["L1"]["lowest_height_mm"]) == pytest.approx(model.lowest_height_mm)
    assert float(rows["L1"]["reader_height_loss"]) == pytest.approx(1 - 10 / model.reference_height_mm, abs=1e-4)
    assert (rows["L1"]["reader_note"], rows["L1"]["reader_acuity"]) == (f"'{NOTE}", "acute")
    assert (rows["L4"]["reader_grade"], rows["L4"]["reader_height_loss"], rows["L4"]["grade"]) == ("2", "0.4", "")
    html = (tmp_path / "report.html").read_text("utf-8")
    assert "lowest 15.0 mm, reference 25.0 mm, height loss 40%" in html and "&lt;b&gt;Ödem" in html
    assert "<b>" not in html and "<i>" not in html and "on 2024-03-02 at 14:05. Not read: T11, L2 and L3." in html


def test_an_anonymous_study_has_no_note_or_signature(signed):
    text = wording.format_findings(signed.anonymous())
    assert "Ödem" not in text and "Zoë" not in text and "L1 (severe wedge, acute)" in text


def test_signed_results_are_kept_when_unsigned_ones_replace_them(signed, tmp_path):
    write_results(signed, tmp_path, report=False, models=False)
    written = write_results(replace(signed, signature=None), tmp_path, report=False, models=False)
    assert "earlier results.json is kept" in written.warnings[-1]


def test_a_signed_sr_is_verified_and_lists_the_readers_findings(signed, tmp_path):
    highdicom = pytest.importorskip("highdicom", reason="highdicom is not installed")
    from input_files import write_series

    seg_path, sr_path = write_dicom(signed, write_series(get_phantom()[1], tmp_path / "ct")[1], tmp_path / "out")
    report = highdicom.sr.srread(sr_path)
    assert (report.VerificationFlag, report.CompletionFlag, report.PreliminaryFlag) == ("VERIFIED", "COMPLETE", "FINAL")
    (observer,) = report.VerifyingObserverSequence
    assert (observer.VerifyingObserverName, observer.VerificationDateTime) == ("Zoë   <i>Reader", "20240302140509+0100")
    l1, l4 = (
        {item.name.value: getattr(item.value, "meaning", item.value) for item in container.ContentSequence}
        for container in report.ContentSequence
        if container.name.value == "READER"
    )
    assert (l1["READERHLOW"], l1["ACUITY"], l1["121106"]) == (10.0, "acute", NOTE)
    assert (l4["363698007"], l4["READERGRADE"], l4["READERLOSS"]) == ("L4 vertebra", "2 moderate", 40.0)
    assert highdicom.seg.segread(seg_path).number_of_segments == 5


def test_a_reader_who_overrules_the_model_comes_first_and_sets_the_color():
    study = get_analyzed_phantom()
    t11, t12, l1, *others = study.vertebrae
    overruled = l1.with_review(grade=0)
    assert wording.describe_finding(overruled).startswith("Reader: grade 0 normal. Model: severe wedge fracture")
    assert wording.describe_finding(l1.with_review(grade=3)).startswith("Severe wedge fracture")
    assert get_finding_color(overruled, study) == GRADE_COLORS[0] != get_finding_color(l1, study)
    text = wording.format_findings(replace(study, vertebrae=(t11.with_review(ungradable=True), t12, l1, *others)))
    assert "Cannot be graded: T11 (reader)." in text and "T11: Reader: cannot be graded." in text
