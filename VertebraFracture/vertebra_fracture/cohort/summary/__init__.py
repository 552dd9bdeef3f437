"""The statistics of a screened and read cohort, as JSON, CSV tables and a page."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, replace
from pathlib import Path
from urllib.parse import quote

from ...core import LEVELS, SOFTWARE_NAME, VERSION, InputError
from ...inputs import parse_level
from ...outputs import REPORT_FILE, TABLE_FILE, Cell, Checksums, FileSet, align_table, format_csv, render_page
from ..grades import GradedCohort, collect_grades
from ..overview import STATISTICS_PAGE_FILE
from ..statistics import Estimate
from ..store import StudyStore, has_index, open_cohort
from .figures import (
    BY_AGE,
    BY_COLUMN,
    BY_GRADE,
    BY_LEVEL,
    BY_PATIENT,
    BY_SEX,
    CohortStatistics,
    compute_cohort_statistics,
)
from .plots import EncodedFigure, render_prevalences, render_roc_curves
from .proportions import Proportion

FORMAT = 1
STATISTICS_FILE = "statistics.json"

_PROPORTION_COLUMNS = ("count", "of", "estimate", "low", "high")
_KAPPA_COLUMNS = ("kappa", "kappa_low", "kappa_high")
_HEADERS = {
    "prevalence.csv": ("reader", "by", "group", *_PROPORTION_COLUMNS),
    "agreement.csv": ("a", "b", "vertebrae", *_KAPPA_COLUMNS, *(f"quadratic_{name}" for name in _KAPPA_COLUMNS)),
    "confusion.csv": ("a", "b", "grade_of_a", "b_0", "b_1", "b_2", "b_3"),
    "accuracy.csv": ("measure", *_PROPORTION_COLUMNS),
    "patient_accuracy.csv": ("measure", *_PROPORTION_COLUMNS),
    "disagreements.csv": ("study", "level", "model_grade", "probability", "final_grade"),
    "final_grades.csv": ("scan", "patient", "level", "grade"),
}
_Section = tuple[str, str, dict[str, dict[str, Proportion]]]  # a title, a figure's name, rows by group and reader
_SECTIONS = {  # the title and the axis label
    BY_PATIENT: ("Patients with a grade 2 or 3", "Share of patients"),
    BY_GRADE: ("Vertebrae by grade", "Share of vertebrae"),
    BY_LEVEL: ("Grade 2 or 3 by level", "Share of vertebrae"),
    BY_AGE: ("Patients with a grade 2 or 3, by age at their newest scan", "Share of patients"),
    BY_SEX: ("Patients with a grade 2 or 3, by sex", "Share of patients"),
}


def summarize_cohort(
    results_directory: str | Path, table_paths: Sequence[str | Path] = (), levels: Sequence[str] = ()
) -> CohortStatistics:
    """Write the statistics into a directory that `batch` wrote.

    Args:
        results_directory: The cohort.
        table_paths: Tables of grades. Each counts as a further reader.
        levels: The levels to count, as names or ranges such as "T12-L5". By default all.
    """
    selected_levels = _parse_levels(levels)
    cohort, tables = open_cohort(results_directory), [Path(path) for path in table_paths]
    signatures = {name: ",".join(header) for name, header in _HEADERS.items()}
    signatures[STATISTICS_PAGE_FILE] = "cohort's figures</title>"
    files = FileSet(Path(results_directory), STATISTICS_FILE, signatures, tables)
    files.check_replaceable()
    graded = collect_grades(cohort, tables)
    selected = replace(graded, vertebrae=[v for v in graded.vertebrae if v.level in selected_levels])
    statistics = compute_cohort_statistics(cohort, selected)
    sections, figures = _render_sections(statistics)
    with files.open_staging() as staging:
        for name, rows in _build_tables(statistics, graded).items():
            (staging / name).write_text(format_csv([_HEADERS[name], *rows]), encoding="utf-8", errors="replace")
        for name, encodings in figures.items():
            for extension, content in encodings.items():
                (staging / f"{name}.{extension}").write_bytes(content)
        page = _render_page(statistics, sections, figures, files.directory)
        (staging / STATISTICS_PAGE_FILE).write_text(page, encoding="utf-8", errors="replace")
        files.commit(staging, lambda checksums: _format_json(statistics, checksums))
    if has_index(files.directory):
        StudyStore(files.directory).write_overview()  # to show the readers' newest decisions and link the statistics
    return statistics


def _parse_levels(ranges: Sequence[str]) -> set[str]:
    levels: set[str] = set()
    for text in (part for item in ranges for part in item.split(",")):
        ends = [parse_level(name.strip()) for name in text.split("-")]
        if None in ends or len(ends) > 2:
            raise InputError(f"--levels: {text!r} is neither a level such as L1 nor a range such as T12-L5")
        indices = [LEVELS.index(str(end)) for end in ends]
        levels.update(LEVELS[min(indices) : max(indices) + 1])
    return levels or set(LEVELS)


def format_statistics(statistics: CohortStatistics) -> str:
    """Return the main statistics as plain-text tables."""
    prevalences = [
        (row.reader, _format_proportion(row.figure)) for row in statistics.prevalences if row.by == BY_PATIENT
    ]
    agreements = [
        (
            f"{pair.a} and {pair.b}",
            str(pair.vertebrae),
            _format_estimate(pair.kappa),
            _format_estimate(pair.quadratic_kappa),
        )
        for pair in statistics.agreement
    ]
    accuracies = [
        (name.replace("_", " "), _format_proportion(proportion), _format_proportion(statistics.patient_accuracy[name]))
        for name, proportion in statistics.accuracy.items()
    ]
    tables: dict[tuple[str, ...], Sequence[Sequence[str]]] = {
        ("Reader", "Patients with a grade 2 or 3"): prevalences,
        ("Readers", "Vertebrae", "Kappa", "Quadratic kappa"): agreements,
        ("The model against the final grades", "Vertebrae", "Patients"): accuracies,
    }
    counts = "; ".join(f"{name}: {count}" for name, count in statistics.counts.items() if count)
    blocks = ["\n".join(align_table(header, rows, header[:1])) for header, rows in tables.items() if rows]
    return "\n\n".join([*blocks, f"In brackets are 95% intervals. {counts.capitalize()}."])


def _format_json(statistics: CohortStatistics, checksums: Checksums) -> str:
    prevalences = {row.reader: row.figure.share for row in statistics.prevalences if row.by == BY_PATIENT}
    header = {"format": FORMAT, "software": f"{SOFTWARE_NAME} {VERSION}", "prevalence": prevalences}
    document = header | vars(statistics) | {"files": list(checksums), "checksums": checksums}
    return json.dumps(document, indent=1, allow_nan=False, default=asdict) + "\n"


def _build_tables(statistics: CohortStatistics, graded: GradedCohort) -> dict[str, Iterator[Sequence[Cell]]]:
    def get_estimate_cells(estimate: Estimate | None) -> tuple[Cell, ...]:
        return astuple(estimate) if estimate else (None,) * 3

    def get_proportion_cells(proportion: Proportion) -> tuple[Cell, ...]:
        return proportion.count, proportion.of, *get_estimate_cells(proportion.share)

    pairs = statistics.agreement
    return {
        "prevalence.csv": (
            (row.reader, row.by, row.group, *get_proportion_cells(row.figure)) for row in statistics.prevalences
        ),
        "agreement.csv": (
            (pair.a, pair.b, pair.vertebrae, *get_estimate_cells(pair.kappa), *get_estimate_cells(pair.quadratic_kappa))
            for pair in pairs
        ),
        "confusion.csv": ((pair.a, pair.b, grade, *row) for pair in pairs for grade, row in enumerate(pair.confusion)),
        "accuracy.csv": ((name, *get_proportion_cells(proportion)) for name, proportion in statistics.accuracy.items()),
        "patient_accuracy.csv": (
            (name, *get_proportion_cells(proportion)) for name, proportion in statistics.patient_accuracy.items()
        ),
        "disagreements.csv": map(astuple, statistics.disagreements),
        "final_grades.csv": (
            (vertebra.study, vertebra.patient, vertebra.level, grade_range[0])
            for vertebra in graded.vertebrae
            if (grade_range := vertebra.final_grade_range) and grade_range[0] == grade_range[1]
        ),
    }


def _render_sections(statistics: CohortStatistics) -> tuple[list[_Section], dict[str, EncodedFigure]]:
    """Return the page's prevalence sections, and all figures by file stem."""
    sections, figures = [], {"roc": render_roc_curves(statistics.roc)} if statistics.roc else {}
    for grouping in dict.fromkeys([*_SECTIONS, *(prevalence.by for prevalence in statistics.prevalences)]):
        if not (prevalences := [prevalence for prevalence in statistics.prevalences if prevalence.by == grouping]):
            continue
        column_title = f"Patients with a grade 2 or 3, by {grouping.removeprefix(BY_COLUMN)}"
        title, axis_label = _SECTIONS.get(grouping, (column_title, ""))
        order = LEVELS.index if grouping == BY_LEVEL else lambda group: (len(group), group)
        groups = sorted({prevalence.group for prevalence in prevalences}, key=order)
        rows = {group: {p.reader: p.figure for p in prevalences if p.group == group} for group in groups}
        sections.append((title, figure_name := f"prevalence_by_{grouping}", rows))
        if grouping in (BY_GRADE, BY_LEVEL, BY_AGE):
            figures[figure_name] = render_prevalences(prevalences, groups, statistics.readers, axis_label)
    return sections, figures


def _render_page(
    statistics: CohortStatistics, sections: list[_Section], figures: dict[str, EncodedFigure], directory: Path
) -> str:
    def get_link(study: str) -> str:
        file_name = REPORT_FILE if (directory / study / REPORT_FILE).exists() else TABLE_FILE
        return f"./{quote(study, errors='surrogateescape')}/{file_name}"

    return render_page(
        Path(__file__).with_name(STATISTICS_PAGE_FILE),
        statistics=statistics,
        sections=sections,
        figures=figures,
        get_link=get_link,
        format_proportion=_format_proportion,
        format_estimate=_format_estimate,
    )


def _format_estimate(estimate: Estimate | None, format_spec: str = "z.2f") -> str:
    if estimate is None:
        return "undefined"
    interval = "" if estimate.low is None else f" ({estimate.low:{format_spec}} to {estimate.high:{format_spec}})"
    return f"{estimate.estimate:{format_spec}}{interval}"


def _format_proportion(proportion: Proportion) -> str:
    return f"{proportion.count} of {proportion.of}" + (
        f", {_format_estimate(proportion.share, '.0%')}" if proportion.share else ""
    )
