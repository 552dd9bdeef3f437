"""A cohort's tables and index page. The studies' results are read one at a time."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from ..core import STUDY_MEASUREMENTS, InputError, Study
from ..outputs import (
    CSV_COLUMNS,
    REPORT_FILE,
    TABLE_FILE,
    Cell,
    FileSet,
    colors,
    format_csv,
    get_csv_row,
    read_results,
    render_page,
)
from .consensus import get_reading_state, summarize_study
from .listing import CATEGORY_DESCRIPTIONS, COHORT_FILE, STUDIES_TABLE_FILE, Cohort, CohortStudy, sort_by_suspicion
from .readings import ReadingStore
from .referrals import REFERRALS_TABLE_FILE, Referral, create_referral, format_referrals_csv, select_patient_referrals

VERTEBRAE_TABLE_FILE, INDEX_PAGE_FILE, STATISTICS_PAGE_FILE = "cohort.csv", "index.html", "statistics.html"

OVERVIEW_FILES = (VERTEBRAE_TABLE_FILE, STUDIES_TABLE_FILE, REFERRALS_TABLE_FILE, INDEX_PAGE_FILE)
_METRIC_COLUMNS = (
    "fractures", "worst_grade", "new_fractures", "levels_assessed", "levels",
    *(measurement.column for measurement in STUDY_MEASUREMENTS), "reading", "study_date", "age_years", "sex",
)  # fmt: skip
_COLOR_STEPS = 20


@dataclass(frozen=True)
class _Row:
    study: CohortStudy
    metrics: dict[str, Cell] = field(default_factory=dict)  # by the names in _METRIC_COLUMNS
    levels: Sequence[tuple[str, float | None]] = ()  # each with its probability
    page: str | None = None  # the linked file in the study's directory
    threshold: float = 0.5
    referral: Referral | None = None


def get_overview_files(directory: Path, inputs: Collection[Path] = ()) -> FileSet:
    """Return the file set that `write_overview` replaces."""
    signatures = {
        VERTEBRAE_TABLE_FILE: "study,patient,level,status,reason,",
        STUDIES_TABLE_FILE: "study,patient,category,highest_probability,",
        REFERRALS_TABLE_FILE: "patient,study,study_date,accession_number,",
        INDEX_PAGE_FILE: "<title>Vertebral fractures: cohort</title>",
    }
    return FileSet(directory, COHORT_FILE, signatures, inputs)


def write_overview(cohort: Cohort) -> Cohort:
    """Write the overview. Return the cohort with current categories and summaries, including readers' decisions."""
    files = get_overview_files(Path(cohort.folder))
    with files.open_staging() as staging:
        store = ReadingStore(files.directory)
        headings = list(dict.fromkeys(heading for study in cohort.studies for heading in study.columns))
        with (staging / VERTEBRAE_TABLE_FILE).open("w", encoding="utf-8", errors="replace") as table:
            table.write(format_csv([_add_headings(("study", "patient", *CSV_COLUMNS), headings)]))
            rows_by_id = {
                entry.id: _build_row(cohort, entry, store, table, headings)
                for entry in sorted(cohort.studies, key=lambda entry: entry.name)
            }
        cohort = replace(cohort, studies=sort_by_suspicion(row.study for row in rows_by_id.values()))
        rows = [rows_by_id[study.id] for study in cohort.studies]
        (staging / STUDIES_TABLE_FILE).write_text(
            _format_studies_csv(rows, headings), encoding="utf-8", errors="replace"
        )
        referrals = select_patient_referrals(row.referral for row in rows if row.referral)
        (staging / REFERRALS_TABLE_FILE).write_text(format_referrals_csv(referrals), encoding="utf-8", errors="replace")
        (staging / INDEX_PAGE_FILE).write_text(
            _render_index_page(cohort, rows, referrals), encoding="utf-8", errors="replace"
        )
        files.commit(staging, cohort.to_json)
    return cohort


def format_category_counts(studies: Sequence[CohortStudy]) -> str:
    """Return the number of studies in total and in each category, one per line."""
    counts = Counter[str](study.category for study in studies)
    lines = [
        f"{counts[category]:>6}  {description}"
        for category, description in CATEGORY_DESCRIPTIONS.items()
        if counts[category]
    ]
    return "\n".join([f"{len(studies)} {'study' if len(studies) == 1 else 'studies'}:", *lines])


def _build_row(cohort: Cohort, entry: CohortStudy, store: ReadingStore, table: TextIO, headings: Sequence[str]) -> _Row:
    """Return the study's row of the overview, and append its vertebrae to `table`."""
    if not entry.has_results:
        return _Row(entry)
    directory, readings = cohort.get_results_directory(entry), store.get_readings(entry)
    try:
        entry, study = summarize_study(entry, read_results(directory, needs_bodies=False), readings)
    except InputError as error:
        return _Row(replace(entry, category="failed", summary=f"its results cannot be read: {error}"))
    other_cells = list(map(entry.columns.get, headings))
    table.write(format_csv((entry.name, entry.patient, *get_csv_row(finding), *other_cells) for finding in study))
    state = get_reading_state(readings, study)
    return _Row(
        entry,
        _compute_metrics(study) | {"reading": state},
        [(finding.name, finding.probability) for finding in study.in_scope],
        REPORT_FILE if (directory / REPORT_FILE).exists() else TABLE_FILE,
        study.model.threshold,
        create_referral(entry, study, state),
    )


def _compute_metrics(study: Study) -> dict[str, Cell]:
    grades = [finding.effective_grade for finding in study.vertebrae if finding.effective_grade is not None]
    return {
        "fractures": sum(finding.is_fracture for finding in study.vertebrae) if grades else None,
        "worst_grade": max(grades, default=None),
        "new_fractures": len(study.get_progressed("new")) if study.prior else None,
        "levels_assessed": len(study.assessed),
        "levels": len(study.in_scope),
        **{measurement.column: measurement.get_value(study) for measurement in STUDY_MEASUREMENTS},
        **vars(study.exam),
    }


def _format_studies_csv(rows: Sequence[_Row], headings: Sequence[str]) -> str:
    columns = ("study", "patient", "category", "highest_probability", "summary", *_METRIC_COLUMNS, "study_id", "error")
    table: list[Sequence[Cell]] = [_add_headings(columns, headings)]
    for row in rows:
        study, metrics = row.study, map(row.metrics.get, _METRIC_COLUMNS)
        cells = (
            study.name,
            study.patient,
            study.category,
            study.highest,
            study.summary,
            *metrics,
            study.id,
            study.error,
        )
        table.append((*cells, *map(study.columns.get, headings)))
    return format_csv(table)


def _add_headings(columns: Sequence[str], manifest_headings: Sequence[str]) -> Sequence[str]:
    """Append a manifest's headings to a table's own, with a prefix where they would be duplicates."""
    return (*columns, *(f"manifest_{name}" if name.casefold() in columns else name for name in manifest_headings))


def _render_index_page(cohort: Cohort, rows: Sequence[_Row], referrals: Sequence[Referral]) -> str:
    threshold = rows[0].threshold if rows else _Row.threshold  # failed studies come last
    probabilities = [step / _COLOR_STEPS for step in range(_COLOR_STEPS + 1)]
    return render_page(
        Path(__file__).with_name("index.html"),
        rows=rows,
        statistics_page=STATISTICS_PAGE_FILE if Path(cohort.folder, STATISTICS_PAGE_FILE).exists() else None,
        counts=Counter(row.study.category for row in rows),
        states=sorted({str(row.metrics["reading"]) for row in rows if row.metrics}),
        categories=CATEGORY_DESCRIPTIONS,
        skipped_inputs=cohort.passed_over,
        colors=[
            colors.to_hex(colors.get_probability_color(probability, threshold))
            for probability in (*probabilities, None)
        ],
        get_color_index=lambda probability: (
            _COLOR_STEPS + 1 if probability is None else round(probability * _COLOR_STEPS)
        ),
        stops=colors.get_scale_stops(threshold),
        quote_url=lambda name: quote(name, errors="surrogateescape"),
        table=VERTEBRAE_TABLE_FILE,
        studies=STUDIES_TABLE_FILE,
        referrals_table=REFERRALS_TABLE_FILE,
        referrals={referral.study: referral for referral in referrals},
    )
