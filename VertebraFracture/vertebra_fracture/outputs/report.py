"""One self-contained, printable HTML report."""

import datetime
from pathlib import Path

from ..core import MEASUREMENTS, PROBABILITY, STUDY_MEASUREMENTS, VERSION, Finding, Study, Volume, write_atomically
from . import colors, tables, wording
from .figures.alignment import render_alignment
from .figures.change import render_change
from .figures.close_up import render_close_up
from .figures.density import render_density
from .figures.repair import ADDED_COLOR, REMOVED_COLOR, render_repair
from .figures.spine import render_spine
from .pages import render_page


def write_report(study: Study, path: str | Path, ct: Volume | None = None, title: str = "") -> None:
    """Write only the report to `path`. `ct` is shown under the masks; `title` is the heading without a patient ID."""
    html = render_report(study, ct, title)
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_text(html, encoding="utf-8", errors="replace")


def render_report(study: Study, ct: Volume | None = None, title: str = "") -> str:
    """Return the report's HTML. The figures are drawn from each finding's `mask`."""
    ct = None if study.is_of_another_ct else ct
    identity = wording.format_identity(study.exam)
    heading = identity if study.exam.patient_id else ", ".join(filter(None, [title, identity]))
    notable = [finding for finding in study.vertebrae if finding.is_notable]
    return render_page(
        Path(__file__).with_name("report.html"),
        study=study,
        heading=heading,
        subtitle=" | ".join(filter(None, [wording.format_exam(study.exam), title if study.exam.patient_id else ""])),
        has_ct=ct is not None,
        date=datetime.date.today().isoformat(),
        version=VERSION,
        spine_figure=render_spine(study, ct),
        alignment_figure=render_alignment(study, ct) if len(study.assessed) > 2 else None,
        density_figure=render_density(study, ct),
        columns=tables.get_nonempty_columns(study),
        details=[item for item in MEASUREMENTS if not item.short_label and item.unit is not PROBABILITY],
        study_measurements=[
            item for item in STUDY_MEASUREMENTS if item.get_value(study) is not None and item.field != "density"
        ],
        close_ups=[
            (finding, render_close_up(finding, study, ct), _render_change(finding, study, ct)) for finding in notable
        ],
        repairs=[(finding, render_repair(finding, study, ct)) for finding in study.vertebrae if finding.mask_repaired],
        repair_colors=(ADDED_COLOR, REMOVED_COLOR),
        get_color=lambda probability: colors.to_hex(colors.get_probability_color(probability, study.model.threshold)),
        get_finding_color=lambda finding: colors.to_hex(colors.get_finding_color(finding, study)),
        scale_stops=colors.get_scale_stops(study.model.threshold),
    )


def _render_change(finding: Finding, study: Study, ct: Volume | None) -> bytes | None:
    if not (study.prior and study.prior.study and finding.change and finding.change.height_change_mm is not None):
        return None
    return render_change(
        finding, study, ct, study.prior.other_studies.get(finding.level, study.prior.study), study.prior.ct
    )
