"""A study as a data frame, a figure and HTML, for notebooks. `Study`'s methods call these functions."""

import io
from pathlib import Path
from typing import Any

from .. import outputs
from ..core import Study, Volume, import_on_use
from . import colors, tables
from .pages import render_page


def create_dataframe(study: Study) -> Any:
    """Return a pandas DataFrame with one row per vertebra and the columns of results.csv."""
    rows = [[str(cell) if isinstance(cell, str) else cell for cell in tables.get_csv_row(f)] for f in study.vertebrae]
    return import_on_use("pandas").DataFrame(rows, columns=tables.CSV_COLUMNS)


def create_figure(study: Study, ct: Volume | None = None) -> Any:
    """Return the report's figure of the whole spine as a matplotlib Figure, without using pyplot."""
    pixels = import_on_use("matplotlib.image").imread(io.BytesIO(outputs.render_spine(study, ct)))
    size_in = pixels.shape[1] / outputs.DPI, pixels.shape[0] / outputs.DPI
    figure = import_on_use("matplotlib.figure").Figure(size_in, outputs.DPI)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(pixels)
    axes.set_axis_off()
    figure._repr_png_ = lambda: _encode_png(figure)  # a notebook displays only pyplot's figures without this
    return figure


def render_summary(study: Study) -> str:
    """Return an HTML fragment with the study's summary and its table of levels."""
    return render_page(
        Path(__file__).with_name("notebook.html"),
        study=study,
        columns=tables.get_nonempty_columns(study),
        get_color=lambda finding: colors.to_hex(colors.get_finding_color(finding, study)),
    )


def _encode_png(figure: Any) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()
