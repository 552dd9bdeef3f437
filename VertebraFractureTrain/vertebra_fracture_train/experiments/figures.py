"""The paper's Figure 3, of ROC curves, and Figure 4, of the data hold-out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.metrics import roc_curve

from ..evaluation import PLOT_COLORS, Case, configure_unit_axes, create_figure_file
from .plan import EXPERT_MASKS, VARIANTS, Variant
from .runner import Outcome

_PRETRAINED = [variant for variant in VARIANTS.values() if variant.decoder]
PANELS = {
    f"{encoder.capitalize()} encoder": [variant for variant in _PRETRAINED if variant.encoder == encoder]
    for encoder in ("conv", "point", "graph")
} | {"End to end": [variant for variant in VARIANTS.values() if variant.decoder is None]}
OutcomeGroups = Sequence[Sequence[Outcome]]  # one for each variant of a panel


def write_figures(outcomes: Sequence[Outcome], mask_kind: str, output_directory: Path) -> None:
    """Write roc.png and hold-out.png for one `mask_kind`. The image baseline always uses expert masks."""
    selected = [
        outcome for outcome in outcomes if outcome.masks == (EXPERT_MASKS if outcome.variant.reads_ct else mask_kind)
    ]
    for name, draw in {"roc": _draw_rocs, "hold-out": _draw_boxes}.items():
        with create_figure_file(output_directory / f"{name}.png", 2, 2) as panels:
            for axes, (title, variants) in zip(panels, PANELS.items(), strict=True):
                groups = [[outcome for outcome in selected if outcome.variant == variant] for variant in variants]
                draw(axes, f"{title}, {mask_kind} masks", groups)
                axes.set_visible(any(groups))
                if any(groups):
                    axes.legend(loc="lower right", fontsize="small")


def compute_mean_roc(cases: Sequence[Case]) -> tuple[np.ndarray, np.ndarray]:
    """Return false positive rates and the folds' mean sensitivity at each. The area under this is their mean AUC."""
    false_positive_rates, curves = np.linspace(0, 1, 1001), []
    for fold in {case.fold for case in cases}:
        labels, scores = zip(*((case.fractured, case.probability) for case in cases if case.fold == fold), strict=True)
        if len(set(labels)) == 2:
            curves.append(np.interp(false_positive_rates, *roc_curve(labels, scores)[:2]))
    return np.r_[0, false_positive_rates], np.r_[0, np.mean(curves, axis=0)]


def _select_percent(outcomes: Sequence[Outcome], percent: float) -> list[Outcome]:
    return sorted((outcome for outcome in outcomes if outcome.percent == percent), key=lambda outcome: outcome.auc)


def _format_label(variant: Variant) -> str:
    if variant.reads_ct:
        return "CT intensities, expert masks"
    return f"{variant.decoder} decoder" if variant.decoder else f"{variant.encoder} encoder"


def _draw_rocs(axes: Axes, title: str, groups: OutcomeGroups) -> None:
    """Draw the curve of the seed with the median AUC, or the lower one of two."""
    configure_unit_axes(axes, title)
    for group, color, line in zip(groups, PLOT_COLORS, ("-", "--", "-.", ":"), strict=False):
        if full_data_outcomes := _select_percent(group, 100):
            median = full_data_outcomes[(len(full_data_outcomes) - 1) // 2]
            label = f"{_format_label(median.variant)}: AUC {median.auc:.3f}"
            axes.plot(*compute_mean_roc(median.cases), line, color=color, label=label)


def _draw_boxes(axes: Axes, title: str, groups: OutcomeGroups) -> None:
    percents = sorted({outcome.percent for group in groups for outcome in group})
    colored = [(group, color) for group, color in zip(groups, PLOT_COLORS, strict=False) if group]
    for i, (group, color) in enumerate(colored):
        width = 0.8 / len(colored)
        aucs = np.array([[outcome.auc for outcome in _select_percent(group, percent)] for percent in percents]).T
        positions = np.arange(len(percents)) + (i + 0.5) * width - 0.4
        line_styles: dict[str, Any] = {f"{part}props": {"color": color} for part in ("box", "median", "whisker", "cap")}
        axes.boxplot(aucs, positions=positions, widths=0.8 * width, showfliers=False, manage_ticks=False, **line_styles)
        axes.scatter(np.broadcast_to(positions, aucs.shape), aucs, 10, color, label=_format_label(group[0].variant))
    axes.axhline(0.5, linestyle=":", color="0.6", zorder=0)
    axes.set_xticks(range(len(percents)), [f"{percent:g}%" for percent in percents])
    axes.set(title=title, xlabel="Share of the graded training vertebrae", ylabel="AUC", ylim=(-0.03, 1.03))
