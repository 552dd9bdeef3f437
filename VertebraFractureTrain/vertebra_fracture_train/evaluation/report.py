"""An evaluation as text, JSON, CSV and plots."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, astuple, fields
from pathlib import Path

from vertebra_fracture.cohort import RESAMPLE_COUNT
from vertebra_fracture.outputs import format_csv

from ..common import escape_markdown, format_markdown_table, write_text
from .cases import Case, Evaluation
from .plots import plot_confusion, plot_reliability, plot_roc
from .scoring import SECTIONS, Disagreement, Scores, find_disagreements, score
from .statistics import Score

EVALUATION_FORMAT_VERSION = 1
REPORT_NAME = "evaluation.md"
PLOTS = {"roc.png": plot_roc, "reliability.png": plot_reliability, "confusion.png": plot_confusion}
EVALUATION_FILE_NAMES = (REPORT_NAME, "evaluation.json", "predictions.csv", *PLOTS)
POOLED = "pooled"
MAX_LISTED_ERRORS = 15  # in the report; predictions.csv has all


def write_evaluation(evaluation: Evaluation, output_directory: Path) -> str:
    """Write the report, the scores, the predictions and the plots, and return the text of evaluation.md."""
    cases = evaluation.cases
    sources = dict.fromkeys(case.source for case in cases)
    scores = {source: score([case for case in cases if case.source == source]) for source in sources}
    if len(scores) > 1:
        scores = {POOLED: score(cases), **scores}
    text = _format_report(evaluation, scores)
    write_text(output_directory / REPORT_NAME, text)
    write_text(output_directory / "predictions.csv", format_cases_csv(cases))
    for name, plot in PLOTS.items():
        if any(case.grade is not None for case in cases):
            plot(cases, output_directory / name)
        else:
            (output_directory / name).unlink(missing_ok=True)
    record = {"format": EVALUATION_FORMAT_VERSION, "notes": evaluation.notes, "scores": scores}
    write_text(output_directory / "evaluation.json", json.dumps(record, default=asdict, indent=1))
    return text


def format_cases_csv(cases: Sequence[Case]) -> str:
    """Return the text of predictions.csv."""
    return format_csv([[field.name for field in fields(Case)], *map(astuple, cases)])


def _format_report(evaluation: Evaluation, scores: dict[str, Scores]) -> str:
    cases = evaluation.cases
    first_seed = [case for case in cases if case.seed == cases[0].seed]
    notes = (*evaluation.notes, *_format_counts(first_seed))
    lines = ["# Evaluation", "", *(f"- {escape_markdown(note)}" for note in notes)]
    lines.append(f"- In brackets: the 95% interval from {RESAMPLE_COUNT} resamples of the patients.")
    if len(first_seed) < len(cases):
        lines.append("- Figures and counts are means over the seeds.")
    for key, section in SECTIONS.items():
        rows = [
            [metric.name, *(_format_score(column[key][name], metric.unit) for column in scores.values())]
            for name, metric in section.metrics.items()
            if any(column[key][name] for column in scores.values())
        ]
        if rows:
            lines += ["", f"## {section.title}", "", *format_markdown_table(["", *scores], rows)]
    errors = find_disagreements(cases)
    lines += _format_disagreements("Worst errors", [error for error in errors if error.case.grade is not None])
    lines += _format_disagreements("Flagged without a grade", [error for error in errors if error.case.grade is None])
    return "\n".join(lines) + "\n"


def _format_counts(cases: Sequence[Case]) -> list[str]:
    grades = Counter(case.grade for case in cases)
    unassessed = [case for case in cases if case.reason]
    reasons = Counter(case.reason for case in unassessed)
    return [
        f"{len(cases)} thoracic and lumbar vertebrae of {len({case.patient for case in cases})} patients: "
        f"{', '.join(str(grades[grade]) for grade in range(4))} of grades 0 to 3, and {grades[None]} ungraded.",
        f"{len(unassessed)} not assessed, counted with probability 0: "
        f"{sum(case.grade is not None for case in unassessed)} graded, "
        f"{sum(bool(case.fractured) for case in unassessed)} of grade 2 or 3.",
        *(f"{count} not assessed: {reason}." for reason, count in reasons.most_common()),
    ]


def _format_score(estimate: Score | None, unit: str) -> str:
    if estimate is None:
        return ""
    format_spec = {"share": ".1%", "percent": ".0%", "mm": ".2f", "": ".3f"}[unit]
    text = f"{estimate.value:{format_spec}}{' mm' if unit == 'mm' else ''}"
    if estimate.interval:
        text += f" ({estimate.interval[0]:{format_spec}} to {estimate.interval[1]:{format_spec}})"
    count_prefix = f"{round(estimate.value * estimate.cases, 1):g} of" if unit == "share" else "n ="
    return f"{text}, {count_prefix} {round(estimate.cases, 1):g}"


def _format_disagreements(title: str, errors: Sequence[Disagreement]) -> list[str]:
    if not errors:
        return []
    rows = [
        [
            f"{error.case.scan} {error.case.level}",
            "" if error.case.grade is None else str(error.case.grade),
            f"{error.case.probability:.2f}",
            "" if error.case.height_loss is None else f"{error.case.height_loss:.0%}",
            _format_outcome(error),
        ]
        for error in errors[:MAX_LISTED_ERRORS]
    ]
    omitted_count = len(errors) - MAX_LISTED_ERRORS
    footer = ["", f"predictions.csv has {omitted_count} more."] if omitted_count > 0 else []
    header = ["Vertebra", "Grade", "Probability", "Height loss", "Outcome"]
    return ["", f"## {title}", "", *format_markdown_table(header, rows), *footer]


def _format_outcome(error: Disagreement) -> str:
    if error.case.reason:
        return f"not assessed: {error.case.reason}"
    outcome = {True: "missed", False: "false alarm", None: "flagged"}[error.case.fractured]
    return f"{outcome} with {error.error_count} of {error.seed_count} seeds" if error.seed_count > 1 else outcome
