"""A study in one line: the findings, and what needs a second look."""

from dataclasses import replace
from typing import Literal

from ...core import MM, Finding, Study
from .phrases import DEFORMITY, GRADE_NAMES, POSSIBLE_FRACTURE, format_level_ranges, format_sentence, join_names

CLEAN = "no moderate or severe height loss in the assessed levels"
NOTHING_ASSESSED = "no vertebra could be assessed"


def summary(study: Study) -> str:
    """Return the study in one line. The reader's grades take precedence and are marked as the reader's."""
    return " ".join(format_sentence(part) for part in (format_headline(study), *list_cautions(study)))


def format_headline(study: Study) -> str:
    """Return the fractures, or the assessed levels if there are none, and any density that suggests osteoporosis."""
    parts = [_format_main_finding(study)]
    if suspects := [finding for finding in study.vertebrae if finding.is_possible_fracture]:
        has_fracture = any(finding.is_fracture for finding in study.vertebrae)  # only that takes precedence
        parts.insert(int(has_fracture), f"{POSSIBLE_FRACTURE}: {format_level_ranges(study, suspects)}")
    return "; ".join(parts + [str(study.density)] * bool(study.density and study.density.is_low))


def list_cautions(study: Study) -> list[str]:
    """Return what needs attention besides the headline. Levels that are out of scope are omitted."""
    vertebrae, undecided = study.vertebrae, [finding for finding in study.vertebrae if not finding.is_reader_graded]
    mild = [f for f in undecided if f.grade == 1 and not f.is_fracture]
    groups = {
        "mild deformity at {}": [f for f in mild if not f.doubts],
        "doubtful mild deformity at {}": [f for f in mild if f.doubts],
        "borderline height loss at {}": [f for f in undecided if f.borderline and not f.grade],
        DEFORMITY + ", at {} (reader)": [f for f in vertebrae if f.is_deformity],
        "the reader overruled the model at {}": [f for f in vertebrae if f.fractured and f.reader_grade in (0, 1)],
        "cannot be graded: {} (reader)": [f for f in study.assessed if f.review and f.review.ungradable],
        "the back wall bulges at {}": [f for f in vertebrae if f.has_retropulsion and not f.is_fracture],
        "possible change at {}": [f for f in undecided if f.change and f.change.reason and f.change.height_change_mm],
        "doubtful finding at {}": [f for f in undecided if f.doubts and f not in mild],
        "metal or cement at {}": [f for f in vertebrae if f.foreign_material],
        "mask repaired at {}": [f for f in vertebrae if f.mask_repaired],
        "not assessed: {}": study.ungraded,
    }
    cautions = [text.format(format_level_ranges(study, group)) for text, group in groups.items() if group]
    if renamed := [f for f in vertebrae if f.change and f.change.prior_level not in (None, f.name)]:
        example = f"{renamed[0].name} was {renamed[0].change and renamed[0].change.prior_level}"
        cautions.append(f"the prior scan names {format_level_ranges(study, renamed)} otherwise: {example}")
    if study.prior and all(not f.change or f.change.status == "not_compared" for f in vertebrae):
        reasons = [f.change.reason for f in study.assessed if f.change]
        cautions.append(f"nothing could be compared with the prior scan{f': {reasons[0]}' if reasons else ''}")
    has_fracture = any(finding.is_fracture for finding in vertebrae)
    return [_format_coverage(study)] * (has_fracture and study.is_incomplete) + cautions + format_gaps(study)


def get_severity(study: Study) -> Literal["fracture", "caution", "neutral"]:
    """Return the style of a banner. A study without findings is "neutral", never reassuring."""
    if any(finding.is_fracture for finding in study.vertebrae):
        return "fracture"
    is_low = study.density and study.density.is_low
    return "caution" if list_cautions(study) or study.warnings or study.is_incomplete or is_low else "neutral"


def _format_coverage(study: Study) -> str:
    """Return how many levels of an incomplete study were assessed."""
    return f"only {len(study.assessed)} of {len(study.in_scope)} thoracic and lumbar levels could be assessed"


def format_prior_date(study: Study) -> str:
    """Return "since" and the prior scan's date, if it is known."""
    return f"since {(study.prior and study.prior.study_date) or 'the prior scan'}"


def format_gaps(study: Study) -> list[str]:
    """Return the possible missing vertebrae, using the reader's level names."""
    names = {finding.level: finding.name for finding in study.vertebrae}
    return [
        str(replace(gap, above=names.get(gap.above, gap.above), below=names.get(gap.below, gap.below)))
        for gap in study.open_gaps
    ]


def _format_main_finding(study: Study) -> str:
    if fractures := [finding for finding in study.vertebrae if finding.is_fracture]:
        bursts = [
            f"{f.name} ({MM.format_value(f.retropulsion_mm or 0)} retropulsion)"
            for f in fractures
            if f.has_retropulsion
        ]
        parts = (
            _format_by_change(study, fractures)
            if study.prior
            else [f"vertebral fracture at {_format_graded_levels(fractures)}"]
        )
        return "; ".join(parts + [f"likely burst fracture at {join_names(bursts)}" for _ in bursts[:1]])
    if not study.assessed:
        return NOTHING_ASSESSED
    has_loss = any(finding.fractured or (finding.grade_by_loss or 0) >= 2 for finding in study.vertebrae)
    statement = CLEAN.replace("height loss", "fracture") if has_loss else CLEAN
    if study.is_incomplete:
        return f"{_format_coverage(study)}; {statement.replace('the assessed levels', 'those')}"
    return f"{statement} ({format_level_ranges(study, study.assessed)})"


def _format_by_change(study: Study, fractures: list[Finding]) -> list[str]:
    """Return phrases for new, worsened, unchanged and uncompared fractures. Only the first has the long form."""
    stable = [f for f in fractures if f.change and f.change.status == "stable"]
    groups = [
        (study.get_progressed("new"), "new vertebral fracture at {} {}", "{} new"),
        (study.get_progressed("worsened"), "worsened vertebral fracture at {} {}", "{} worsened"),
        (stable, "vertebral fracture at {}, unchanged {}", "{} unchanged"),
        (
            [f for f in fractures if not f.has_progressed and f not in stable],
            "vertebral fracture at {}, not compared with the prior scan",
            "{} not compared",
        ),
    ]
    (group, opening, _), *others = (f for f in groups if f[0])
    return [
        opening.format(_format_graded_levels(group), format_prior_date(study)),
        *(template.format(_format_graded_levels(members)) for members, _, template in others),
    ]


def _format_graded_levels(findings: list[Finding]) -> str:
    return join_names(_format_graded_level(f) + " (level uncertain)" * f.is_level_uncertain for f in findings)


def _format_graded_level(finding: Finding) -> str:
    if not (grade := finding.effective_grade) and finding.change:  # it has grade 0, but has lost height
        return f"{finding.name} ({MM.format_value(-(finding.change.height_change_mm or 0))} lower)"
    grade = grade or 0
    details = [
        " ".join(filter(None, [GRADE_NAMES[grade], finding.effective_shape])),
        *([finding.review.acuity] if finding.review and finding.review.acuity else []),
        *["reader"] * (grade != finding.grade),
        *["borderline"] * bool(finding.borderline and not finding.is_reader_graded),
    ]
    return f"{finding.name} ({', '.join(details)})"
