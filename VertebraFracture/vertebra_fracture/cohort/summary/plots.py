"""Plots of a cohort's statistics, as PNG and as PDF for print."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...outputs import GRID_COLOR, MUTED_COLOR
from .accuracy import RocCurve
from .figures import Prevalence

_STYLE: list[Any] = ["default", {"font.size": 8, "text.parse_math": False, "pdf.fonttype": 42}]
_PRINT_DPI = 300

EncodedFigure = dict[str, bytes]  # by file extension


@matplotlib.style.context(_STYLE)
def render_prevalences(
    prevalences: Sequence[Prevalence], groups: Sequence[str], readers: Sequence[str], axis_label: str
) -> EncodedFigure:
    """Plot each group's proportion and confidence interval, with the readers side by side."""
    figure = Figure((7.6, 2.3), layout="constrained")
    axes = figure.add_subplot(xlim=(-0.6, len(groups) - 0.4), ylabel=axis_label)
    for reader_index, reader in enumerate(readers):
        offset = (reader_index - (len(readers) - 1) / 2) * min(0.7 / len(readers), 0.025 * len(groups))
        points = [
            (groups.index(prevalence.group) + offset, prevalence.figure.share)
            for prevalence in prevalences
            if prevalence.reader == reader and prevalence.figure.share
        ]
        color, values = f"C{reader_index}", [estimate.estimate for _, estimate in points]
        axes.plot([x for x, _ in points], values, "o", ms=3.5, c=color, clip_on=False)
        for x, estimate in points:
            axes.vlines(x, estimate.low or 0, estimate.high or 0, color, linewidth=1, alpha=0.5)
    axes.set_xticks(range(len(groups)), groups)
    axes.set_ylim(bottom=0)
    figure.legend(axes.lines, readers, loc="outside upper center", ncols=min(len(readers), 5), frameon=False)
    return _encode_figure(figure, axes)


@matplotlib.style.context(_STYLE)
def render_roc_curves(curves: Mapping[str, RocCurve]) -> EncodedFigure:
    """Plot the named curves in one square."""
    figure = Figure((3.5, 3.4), layout="constrained")
    axes = figure.add_subplot(xlim=(0, 1), ylim=(0, 1), xlabel="1 - specificity", ylabel="Sensitivity", aspect=1)
    axes.plot([0, 1], [0, 1], c=GRID_COLOR, linewidth=1)
    for name, curve in curves.items():
        label = name.capitalize() + (f", AUC {curve.auc.estimate:.3f}" if curve.auc else "")
        axes.plot(curve.false_positive_rates, curve.true_positive_rates, label=label, clip_on=False, zorder=3)
    axes.xaxis.set_major_formatter("{x:.0%}")
    axes.legend(loc="lower right", frameon=False)
    return _encode_figure(figure, axes)


def _encode_figure(figure: Figure, axes: Axes) -> EncodedFigure:
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.tick_params(colors=MUTED_COLOR)
    axes.grid(axis="y", color=GRID_COLOR, linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    buffers = {"png": io.BytesIO(), "pdf": io.BytesIO()}
    for extension, buffer in buffers.items():
        figure.savefig(buffer, format=extension, dpi=_PRINT_DPI)
    return {extension: buffer.getvalue() for extension, buffer in buffers.items()}
