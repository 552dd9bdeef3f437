import csv
import io

import pytest

from example_studies import create_finding, create_study
from vertebra_fracture.core import Exam
from vertebra_fracture.core.change import Change
from vertebra_fracture.core.measurements import format_percent
from vertebra_fracture.core.reasons import Doubt, Reason
from vertebra_fracture.core.review import Review
from vertebra_fracture.core.study import Gap, Prior
from vertebra_fracture.outputs import colors, tables, wording

CUT = Reason.CUT
NO_FRACTURE = "No moderate or severe fracture in the assessed levels (L1)."


def test_clean_summary_names_the_assessed_levels_and_the_limits():
    study = create_study(create_finding("L1"), create_finding("L2"))
    assert wording.summary(study) == "No moderate or severe height loss in the assessed levels (L1 and L2)."
    text = wording.format_findings(study)
    assert "Assessed: L1 and L2." in text
    for limit in ("research", "without height loss", "the arch", "the neck", "age", "malignancy"):
        assert limit in text


def test_a_study_with_nothing_assessed_does_not_read_as_clean():
    assert (
        wording.summary(create_study(create_finding("L5", reason=CUT)))
        == "No vertebra could be assessed. Not assessed: L5."
    )


def test_summary_lists_every_caution():
    study = create_study(
        create_finding("T11", 1),
        create_finding("T12", doubts=(Doubt.UNFAMILIAR,)),
        create_finding("L2", 3, foreign_material=True),
        create_finding("L3", reason=CUT),
        gaps=(Gap("T12", "L2", (0, 0, 0)),),
    )
    assert wording.summary(study) == (
        "Vertebral fracture at L2 (severe wedge). Mild deformity at T11. Doubtful finding at T12. "
        "Metal or cement at L2. Not assessed: L3. Possible missing vertebra between T12 and L2."
    )


@pytest.mark.parametrize(
    ("levels", "text"),
    [("T11 T12 L1 L2", "T11-L2"), ("T8 T10 L4", "T8, T10 and L4"), ("T12 T13 L1 L3", "T12-L1 and L3")],
)
def test_a_range_never_covers_a_level_that_is_absent(levels, text):
    study = create_study(*map(create_finding, levels.split()))
    assert wording.format_level_ranges(study, list(study.vertebrae)) == text


@pytest.mark.parametrize(
    ("grade", "review", "summary", "cell"),
    [
        (3, Review(3), "Vertebral fracture at L1 (severe wedge).", "confirmed"),
        (1, Review(1), "Vertebral fracture at L1 (mild wedge).", "confirmed"),
        (2, Review(shape="crush"), "Vertebral fracture at L1 (moderate crush).", "crush"),
        (0, Review(2), "Vertebral fracture at L1 (moderate, reader).", "grade 2 moderate"),
        (2, Review(0), f"{NO_FRACTURE} The reader overruled the model at L1.", "grade 0 normal"),
        (2, Review(level="L2"), "Vertebral fracture at L2 (moderate wedge).", "renamed from L1"),
        (
            2,
            Review(deformity=True),
            f"{NO_FRACTURE} Deformity, not fracture, at L1 (reader).",
            "deformity, not fracture",
        ),
    ],
)
def test_review_is_shown_beside_the_prediction(grade, review, summary, cell):
    reviewed = create_finding("L1", grade, review=review)
    row = {
        column.heading: column.format_cell(reviewed) for column in tables.get_nonempty_columns(create_study(reviewed))
    }
    assert wording.summary(create_study(reviewed)) == summary
    assert (row["Grade"], row["Reader"]) == (wording.format_grade(grade), cell)
    assert reviewed.is_flagged


def test_rounding_never_crosses_a_threshold_or_claims_certainty():
    assert [format_percent(loss) for loss in (0.2499, 0.25, 0.29, -0.03)] == ["24%", "25%", "29%", "0%"]
    assert [wording.format_probability(p) for p in (0.0, 0.4999, 1.0)] == ["<1%", "49%", ">99%"]


def test_the_terminal_table_marks_flagged_levels_and_gives_reasons():
    lines = tables.format_terminal_table(
        create_study(create_finding("L1", 3), create_finding("L2"), create_finding("L3", reason=CUT))
    ).splitlines()
    assert " ".join(lines[2].split()) == "> L1 3 severe wedge 98% 13.0 24.0 26.0 12.5 25.0 50%"
    assert lines[3].split()[0] == "L2"
    assert lines[-1] == f"Not assessed, L3: {CUT}."


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", ' =A1,"é"\n'])
def test_csv_escapes_formulas_and_keeps_numbers(name):
    [row] = csv.reader(io.StringIO(tables.format_csv([[name, -40.25, None, True, "plain"]])))
    assert row == ["'" + name.replace("\r", " "), "-40.25", "", "true", "plain"]


def test_no_probability_looks_like_the_grey_of_not_assessed():
    assert colors.to_hex(colors.get_probability_color(None)) == "#8c8c8c"
    for step in range(101):
        color = colors.get_probability_color(step / 100)
        assert max(abs(a - b) for a, b in zip(color, colors.NOT_ASSESSED_COLOR, strict=True)) > 0.2


def test_color_is_yellow_at_the_threshold():
    for threshold in (0.1, 0.3, 0.7):
        assert colors.to_hex(colors.get_probability_color(threshold, threshold)) == "#ffe08f"
        red, _, blue = colors.get_probability_color(threshold / 2, threshold)
        assert blue > red


def test_a_grade_outside_genants_range_is_borderline_and_the_loss_stays_as_measured():
    low = create_finding("L1", 2, height_loss=0.16, lowest_height_mm=21.0)
    assert "(Genant grade 2, borderline). 16% height loss: 21.0 mm against 25.0 mm." in wording.describe_finding(low)
    assert wording.summary(create_study(low)) == "Vertebral fracture at L1 (moderate wedge, borderline)."
    table = tables.format_terminal_table(create_study(low, create_finding("L2", 2)))
    assert [line.split()[3] for line in table.splitlines()[2:4]] == ["moderate*", "moderate"]
    assert table.endswith("* L1 is borderline: the model gives grade 2, and a loss of 16% is grade 0.")


def test_summary_reports_a_25_percent_loss_at_grade_0():
    assert wording.summary(create_study(create_finding("L1", 0, height_loss=0.26))) == (
        "No moderate or severe fracture in the assessed levels (L1). Borderline height loss at L1."
    )


def test_headline_reports_low_coverage():
    not_assessed = [create_finding(f"T{number}", reason=Reason.COARSE) for number in range(2, 10)]
    study = create_study(*not_assessed, create_finding("T10"), create_finding("T11", 1), create_finding("T12"))
    assert wording.format_headline(study).startswith("only 3 of 11 thoracic and lumbar levels could be assessed")
    assert (study.category, wording.get_severity(study)) == ("check", "caution")
    assert "Only 1 of 9" in wording.summary(create_study(*not_assessed, create_finding("T10", 3)))


def test_cervical_levels_cause_no_caution():
    study = create_study(create_finding("C7", reason=Reason.CERVICAL), create_finding("T1"))
    assert (study.category, wording.get_severity(study)) == ("clean", "neutral")
    assert "Not assessed, C7" in wording.format_findings(study)


def test_a_fracture_gets_our_recommendation_or_the_sites():
    assert wording.RECOMMENDATION not in wording.format_findings(create_study(create_finding("L1", 1)))
    assert wording.RECOMMENDATION in wording.format_findings(create_study(create_finding("L1", 1, review=Review(1))))
    text = wording.format_findings(create_study(create_finding("L1", 2), recommendation="Call 4711."))
    assert "Call 4711." in text
    assert wording.RECOMMENDATION not in text


def test_a_mild_fracture_that_is_new_is_not_also_called_a_deformity():
    study = create_study(
        create_finding("L1", 1, change=Change("new", "L1", -5.5)), create_finding("L2", 1), prior=Prior("2024-03-02")
    )
    assert wording.summary(study) == "New vertebral fracture at L1 (mild wedge) since 2024-03-02. Mild deformity at L2."


def test_summary_mentions_a_mild_vertebra_once():
    study = create_study(create_finding("L1", 1, height_loss=0.3, doubts=(Doubt.HOLES,)))
    assert wording.list_cautions(study) == ["doubtful mild deformity at L1"]


def test_findings_omit_empty_statements():
    fracture = create_finding("L5", 3, retropulsion_mm=4.0, canal_mm=15.0, canal_narrowing=0.0)
    text = wording.format_findings(create_study(fracture, create_finding("sacrum", reason=Reason.SACRUM)))
    assert "leaving a canal of 15.0 mm." in text
    assert "narrower" not in text and "sacrum" not in text


def test_copied_findings_name_the_patient_unless_anonymous():
    study = create_study(create_finding("L1"), exam=Exam("P7", "2024-03-02", accession_number="A9"))
    assert wording.format_findings(study).startswith("Patient P7, 2024-03-02, accession A9\n")
    assert not any(text in wording.format_findings(study.anonymous()) for text in ("P7", "2024", "A9"))


def test_pseudonym_drops_the_accession_number():
    header = Exam("P7", accession_number="A9")
    assert Exam("pseudonym").fill_from(header).accession_number is None
    assert Exam("P7").fill_from(header).accession_number == "A9"
