"""A study's files: the paper's Table 2, its figures, and every AUC."""

from collections.abc import Sequence
from pathlib import Path

from vertebra_fracture.cohort import Estimate
from vertebra_fracture.outputs import format_csv

from ..common import format_markdown_table, write_text
from .figures import write_figures
from .plan import AUTOMATIC_MASKS, EXPERT_MASKS, Variant
from .runner import Experiment, Outcome
from .summary import SeedOutcomes, estimate_contrasts, estimate_median_auc

REPORT_NAME = "study.md"
STUDY_FILE_NAMES = (REPORT_NAME, "auc.csv", "roc.png", "hold-out.png")


def write_study_report(experiment: Experiment, outcomes: Sequence[Outcome], output_directory: Path) -> str:
    """Write the report, auc.csv and the figures, and return the text of study.md."""
    text = _format_report(experiment, [outcome for outcome in outcomes if outcome.percent == 100])
    write_text(output_directory / REPORT_NAME, text)
    rows = [(outcome.variant.name, outcome.percent, outcome.seed, outcome.masks, outcome.auc) for outcome in outcomes]
    write_text(output_directory / "auc.csv", format_csv([("model", "percent", "seed", "masks", "auc"), *rows]))
    write_figures(outcomes, EXPERT_MASKS if experiment.automatic is None else AUTOMATIC_MASKS, output_directory)
    return text


def _format_report(experiment: Experiment, outcomes: Sequence[Outcome]) -> str:
    columns = [_group_by_variant(outcomes, mask_kind) for mask_kind in (EXPERT_MASKS, AUTOMATIC_MASKS)]
    medians = [{variant: estimate_median_auc(seeds) for variant, seeds in column.items()} for column in columns]
    aucs = [
        [variant.name, *(_format_estimate(column.get(variant)) for column in medians)]
        for variant in experiment.variants
    ]
    contrasts = [dict(estimate_contrasts(column)) for column in columns]
    differences = [[name, *(_format_estimate(column.get(name), "+") for column in contrasts)] for name in contrasts[0]]
    lines = [
        "# Study",
        "",
        f"Median AUC over {experiment.recipe.seed_count} seeds; grade 0 against grades 2-3. "
        "In brackets: the 95% interval from resampling the patients.",
        "",
    ]
    for title, rows in {"Encoder and decoder": aucs, "Difference, mean over the encoders": differences}.items():
        if rows:
            lines += [*format_markdown_table([title, "Expert masks", "Automatic masks"], rows), ""]
    return "\n".join(lines + [f"- {note}" for note in _format_notes(experiment, outcomes)]) + "\n"


def _group_by_variant(outcomes: Sequence[Outcome], mask_kind: str) -> dict[Variant, SeedOutcomes]:
    selected = [outcome for outcome in outcomes if outcome.masks == mask_kind]
    variants = dict.fromkeys(outcome.variant for outcome in selected)
    return {variant: [outcome for outcome in selected if outcome.variant == variant] for variant in variants}


def _format_estimate(result: Estimate | None, sign: str = "") -> str:
    if result is None:
        return ""
    interval = "" if result.low is None else f" ({result.low:{sign}.3f} to {result.high:{sign}.3f})"
    return f"{result.estimate:{sign}.3f}{interval}"


def _format_notes(experiment: Experiment, outcomes: Sequence[Outcome]) -> list[str]:
    settings, cases, fold_count = experiment.recipe.settings, outcomes[0].cases, len(experiment.partitions)
    fractures = sum(bool(case.fractured) for case in cases)
    notes = [
        f"Tested on {len(cases) - fractures} normal and {fractures} fractured vertebrae of "
        f"{len({case.patient for case in cases})} patients.",
        f"Networks of {settings.size} size see the {settings.region}, in {settings.points} points. "
        f"Pre-training: {settings.pretrain_steps} steps of {settings.pretrain_batch_size}. "
        f"Fitting: {settings.fit_steps} steps of {settings.fit_batch_size}.",
    ]
    if fold_count > 1:
        notes.append(f"Each AUC is the mean over those of the {fold_count} folds that test both classes.")
    for mask_kind, outcome in {outcome.masks: outcome for outcome in outcomes}.items():
        unassessed = sum(case.reason is not None for case in outcome.cases)
        notes.append(f"With {mask_kind} masks, {unassessed} not assessed, counted with probability 0.")
    if experiment.automatic is None:
        notes.append("No automatic masks were given, so their column is empty.")
    if any(variant.reads_ct for variant in experiment.variants) and not experiment.has_intensities():
        notes.append("Some graded vertebrae have no CT intensities, so image-end-to-end is empty.")
    return notes
