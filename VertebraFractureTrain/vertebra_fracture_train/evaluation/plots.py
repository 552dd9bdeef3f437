"""ROC, reliability and confusion plots of a list of cases."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix, roc_auc_score, roc_curve

from vertebra_fracture.core import write_atomically

from .cases import Case
from .scoring import aggregate_by_patient

PLOT_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7")  # the Okabe-Ito color-blind-safe palette
BIN_EDGES = np.linspace(0, 1, 6)


@contextmanager
def create_figure_file(path: Path, rows: int = 1, columns: int = 1) -> Iterator[list[Axes]]:
    """Yield the axes of a new figure, and write it to `path` when the block ends."""
    figure = Figure(figsize=(4.6 * columns, 4.2 * rows), dpi=120, layout="constrained")
    yield list(figure.subplots(rows, columns, squeeze=False).flat)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path)


def _draw_roc(axes: Axes, cases: Sequence[Case], name: str, color: str) -> None:
    """Draw one ROC curve and its operating point, if the cases have both classes."""
    labels, scores = _get_labels_and_scores(cases)
    if len(set(labels)) == 2:
        label = f"{name}: AUC {roc_auc_score(labels, scores):.3f}"
        axes.plot(*roc_curve(labels, scores)[:2], label=label, color=color)
        axes.legend(loc="lower right", fontsize="small")
        flagged = np.array([case.flagged for case in cases if case.fractured is not None])
        axes.plot(flagged[~labels].mean(), flagged[labels].mean(), "o", color=color)


def configure_unit_axes(axes: Axes, title: str, x_label: str = "1 - specificity", y_label: str = "Sensitivity") -> None:
    """Set both axes to the range 0 to 1, and draw the diagonal."""
    axes.plot([0, 1], [0, 1], ":", color="0.6", zorder=0)
    axes.set(title=title, xlabel=x_label, ylabel=y_label, xlim=(-0.04, 1.04), ylim=(-0.04, 1.08))


def plot_roc(cases: Sequence[Case], path: Path) -> None:
    """Write the ROC curve of each seed, per vertebra and per patient."""
    cases_by_title = {"Per vertebra": cases, "Per patient": aggregate_by_patient(cases)}
    with create_figure_file(path, columns=2) as panels:
        for axes, (title, panel_cases) in zip(panels, cases_by_title.items(), strict=True):
            configure_unit_axes(axes, f"{title}; dots mark the threshold")
            for seed, color in zip(sorted({case.seed for case in panel_cases}), cycle(PLOT_COLORS)):
                name = f"Seed {seed}" if _count_seeds(cases) > 1 else "Grade 0 against 2-3"
                _draw_roc(axes, [case for case in panel_cases if case.seed == seed], name, color)


def plot_reliability(cases: Sequence[Case], path: Path) -> None:
    """Write the fraction of fractures against the predicted probability."""
    labels, scores = _get_labels_and_scores(cases)
    bins = np.digitize(scores, BIN_EDGES[1:-1])
    points = [(scores[bins == i].mean(), labels[bins == i].mean(), np.sum(bins == i)) for i in np.unique(bins)]
    with create_figure_file(path) as (axes,):
        title = "Reliability, with vertebrae per bin"
        configure_unit_axes(axes, title, "Mean probability", "Share that is grade 2 or 3")
        axes.plot([x for x, _, _ in points], [y for _, y, _ in points], "o-", color=PLOT_COLORS[0])
        for x, y, count in points:
            axes.annotate(f"{count / _count_seeds(cases):.4g}", (x, y), (0, 7), textcoords="offset points", ha="center")


def plot_confusion(cases: Sequence[Case], path: Path) -> None:
    """Write the confusion matrix of the reference and the predicted grades."""
    graded = [case for case in cases if case.grade is not None]
    predicted = [4 if case.reason else case.predicted_grade for case in graded]
    counts = confusion_matrix([case.grade for case in graded], predicted, labels=range(5))[:4] / _count_seeds(cases)
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1e-9)
    with create_figure_file(path) as (axes,):
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, f"{round(count, 1):g}", ha="center", va="center", color=color)
        axes.set_xticks(range(5), ["0", "1", "2", "3", "not\nassessed"])
        title = "Vertebrae, mean over seeds" if _count_seeds(cases) > 1 else "Vertebrae"
        axes.set(title=title, xlabel="Predicted grade", ylabel="Reference grade", yticks=range(4))


def _get_labels_and_scores(cases: Sequence[Case]) -> tuple[np.ndarray, np.ndarray]:
    labeled = [case for case in cases if case.fractured is not None]
    return np.array([case.fractured for case in labeled], bool), np.array([case.probability for case in labeled])


def _count_seeds(cases: Sequence[Case]) -> int:
    return len({case.seed for case in cases})
