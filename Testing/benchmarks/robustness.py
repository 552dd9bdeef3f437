"""Accuracy on clean and poor masks of unseen patients, with ablations.

    python Testing/benchmarks/robustness.py MASKS --held-out MASKS --grades FILE --output DIR [--jobs N]

The first directory is cross-validated by patient. The held-out one is scored by the built-in model, or by --model.
The figures go to DIR/robustness.md, and `evaluate`'s report on the clean masks to DIR/clean. The same command resumes.
"""

import argparse
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

sys.path.append(str(Path(__file__).parents[1]))
from mask_edits import measure_by_level
from poor_masks import COMPRESSED_VARIANT, VARIANTS
from vertebra_fracture.core.levels import THORACOLUMBAR
from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.inputs.tables.grades import read_grades
from vertebra_fracture.models import load_model
from vertebra_fracture.models.grading import compute_grade, is_inconclusive
from vertebra_fracture_train.common.presets import PRESETS
from vertebra_fracture_train.data import provenance
from vertebra_fracture_train.data.prepare import prepare_dataset
from vertebra_fracture_train.data.scans import find_scans
from vertebra_fracture_train.data.splits import split_into_folds
from vertebra_fracture_train.evaluation.cases import Case, Evaluation
from vertebra_fracture_train.evaluation.predict import create_unassessed_case, predict_cases, select_scored
from vertebra_fracture_train.evaluation.reconstruction import AverageShapes
from vertebra_fracture_train.evaluation.report import write_evaluation
from vertebra_fracture_train.evaluation.statistics import compute_auc, compute_macro_f1
from vertebra_fracture_train.evaluation.trials import Recipe

CLEAN, MODEL = "Clean", "The model"
SIMULATION_BY_METHOD = {
    MODEL: "both",
    "Not trained on poor masks": "collapses",
    "Not trained on collapses": "poor-masks",
}
ABLATION_VARIANTS = ("5 mm slices", "Rough edges", "One vertebra alone")
SATURATION_MARGIN = 0.05  # a probability this close to 0 or 1 is uninformative about its range

load_cached_model = cache(partial(load_model, device="cpu"))


@dataclass(frozen=True)
class ScoredCase(Case):
    low: float = 0.0  # the probability's range
    high: float = 0.0

    @property
    def key(self):
        return self.scan, self.level


def predict_by_method(samples, files, is_ablated):
    """Return the ScoredCase fields of each sample, by method."""

    def predict_fields(model, samples, branch="probability"):
        threshold = model.identity.threshold
        return [
            {
                "probability": probability,
                "flagged": probability >= threshold,
                "predicted_grade": (grade := compute_grade(prediction, 0, threshold)),
                "reason": "thick slices" if is_inconclusive(prediction, sample, grade) else None,
            }
            | dict(zip(("low", "high"), prediction.probability_range or (), strict=False))
            for sample, prediction in zip(samples, model.predict(samples), strict=True)
            if (probability := getattr(prediction, branch)) is not None
        ]

    cases = {method: predict_fields(load_cached_model(file), samples) for method, file in files.items()}
    if is_ablated:
        model, isolated = load_cached_model(files[MODEL]), [replace(sample, above=(), below=()) for sample in samples]
        cases["The heights alone"] = predict_fields(model, samples, "heights_probability")
        cases["The network alone"] = predict_fields(model, samples, "shape_probability")
        cases["The network alone, without neighbours"] = predict_fields(model, isolated, "shape_probability")
    return cases


def predict_scan(mask_file, records, files):
    """Return a ScoredCase for each of one scan's `records`, by method and variant.

    `files` are the models that were not trained on the scan.
    """
    masks = [mask for mask in read_vertebrae(mask_file, "verse") if mask.level in THORACOLUMBAR]
    templates = {record.level: ScoredCase(**vars(create_unassessed_case(record))) for record in records}
    results = defaultdict(list)
    for variant, generate_variant in VARIANTS.items():
        measured = {}
        for edited, names in generate_variant(masks):
            vertebrae = measure_by_level(edited) if edited else {}
            measured |= {level: vertebrae.get(name) for level, name in names.items() if level in templates}
        samples = {level: vertebra.sample for level, vertebra in measured.items() if vertebra and vertebra.sample}
        is_ablated = variant in (CLEAN, *ABLATION_VARIANTS)
        model_files = files if is_ablated else {MODEL: files[MODEL]}
        for method, rows in predict_by_method(list(samples.values()), model_files, is_ablated).items():
            cases = {level: replace(templates[level], reason="not assessed") for level in measured}
            cases |= {level: replace(templates[level], **row) for level, row in zip(samples, rows, strict=True)}
            results[method, variant] += cases.values()
    return results


def is_error(case, clean):
    """Return whether `case` is not assessed, or contradicts its published grade or else its clean-mask prediction."""
    fractured = clean[case.key].flagged if case.grade is None else case.grade >= 2
    return bool(case.reason) or case.flagged != fractured


def format_count(cases, predicate=lambda case: case.flagged):
    return f"{sum(map(predicate, cases))} of {len(cases)}"


def format_statistic(statistic, cases, digits=3):
    with np.errstate(invalid="ignore", divide="ignore"):
        return f"{statistic(cases, np.ones((1, len(cases))))[0]:.{digits}f}" if cases else ""


def filter_by_grade(cases, *grades):
    return [case for case in cases if case.grade in grades]


def build_variant_row(cases, clean):
    assessed = [case for case in cases if not case.reason]
    lower = [case for case in cases if case.level not in ("T1", "T2", "T3")]
    pairs = [(case, clean[case.key].probability) for case in assessed]
    unsaturated = [
        (case, reference)
        for case, reference in pairs
        if max(case.high, reference) > SATURATION_MARGIN and min(case.low, reference) < 1 - SATURATION_MARGIN
    ]
    return {
        "Not assessed": format_count(cases, lambda case: bool(case.reason)),
        "AUC": format_statistic(compute_auc, filter_by_grade(assessed, 0, 2, 3)),
        "Found": format_count(filter_by_grade(cases, 2, 3)),
        "False alarms": format_count(filter_by_grade(cases, 0)),
        "Macro-F1": format_statistic(compute_macro_f1, filter_by_grade(cases, 0, 1, 2, 3), 2),
        "Errors": sum(is_error(case, clean) for case in cases),
        "From T4 down": format_count(lower, partial(is_error, clean=clean)),
        "Mean range": f"{np.mean([case.high - case.low for case in assessed]):.2f}",
        "Range holds": format_count(
            unsaturated, lambda pair: round(pair[0].low, 2) <= round(pair[1], 2) <= round(pair[0].high, 2)
        ),
    }


def build_ablation_row(cases, method, clean):
    binary = filter_by_grade(cases[method, CLEAN], 0, 2, 3)
    row = {
        "AUC": format_statistic(compute_auc, binary),
        "Found": format_count(filter_by_grade(binary, 2, 3)),
        "False alarms": format_count(filter_by_grade(binary, 0)),
    }
    for variant in ABLATION_VARIANTS:
        assessed = [case for case in cases[method, variant] if not case.reason]
        row[f"Wrong: {variant.lower()}"] = format_count(assessed, partial(is_error, clean=clean))
    return row


def format_table(header, rows):
    lines = [[header, *next(iter(rows.values()))], *([name, *row.values()] for name, row in rows.items())]
    lines.insert(1, ["---"] * len(lines[0]))
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def format_report(crossed, held_out):
    cases = {variant: crossed[MODEL, variant] + held_out[MODEL, variant] for variant in VARIANTS}
    clean = {case.key: case for case in cases[CLEAN]}
    normal = [case for case in cases.pop(COMPRESSED_VARIANT) if not (clean[case.key].predicted_grade or case.grade)]
    methods = dict.fromkeys(method for method, _ in crossed)
    error_lines = [
        f"- {variant}: {case.scan} {case.level}, grade {case.grade}, {case.reason or round(case.probability, 2)}\n"
        for variant, group in cases.items()
        for case in group
        if is_error(case, clean)
    ]
    return "\n".join(
        [
            format_table("Masks", {variant: build_variant_row(group, clean) for variant, group in cases.items()}),
            f"{COMPRESSED_VARIANT}: {format_count(normal)} normal bodies are flagged.\n",
            format_table("Cross-validated", {method: build_ablation_row(crossed, method, clean) for method in methods}),
            "".join(error_lines),
        ]
    )


def train_trial(trial, runs):
    trial.train_model(runs, trial.name)
    return trial.get_model_path(runs)


def collect_predictions(pool, directory, grades, dataset, files_by_patient):
    """Predict the vertebrae that are assessed on clean masks, skipping scans of one ungraded vertebra."""
    jobs, cases = [], defaultdict(list)
    for scan in find_scans([directory], read_grades(grades)):
        records = [record for record in select_scored(dataset).select_assessed().records if record.scan == scan.name]
        if len(records) > 1 or any(record.grade is not None for record in records):
            jobs.append(pool.submit(predict_scan, scan.mask, records, files_by_patient[scan.patient]))
    for job in jobs:
        for key, group in job.result().items():
            cases[key] += group
    return cases


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("masks", type=Path)
    parser.add_argument("--held-out", type=Path)
    parser.add_argument("--grades", type=Path, required=True)
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--model", type=Path)
    parser.add_argument("--folds", type=int, default=3)
    parser.add_argument("--restoring-steps", type=int, default=2000, help="of each fold's model")
    parser.add_argument("--no-ablations", action="store_true", help="train only the whole model: a third of the time")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args(argv)
    grades, output = arguments.grades, arguments.output

    dataset = prepare_dataset([arguments.masks], output / "crossed", grades, "verse").dataset
    # No probability depends on the key points, so the folds' models get one reconstruction step.
    settings = PRESETS["default"].apply_overrides(
        pretrain_steps=1, pretrain_restoring_steps=arguments.restoring_steps, device="cpu", progress=False
    )
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        partitions, trained = split_into_folds(dataset, arguments.folds), {}
        for method, simulation in list(SIMULATION_BY_METHOD.items())[: 1 if arguments.no_ablations else None]:
            recipe = Recipe(settings.apply_overrides(pretrain_simulation=simulation), dataset)
            trained[method] = [
                pool.submit(train_trial, recipe.create_trials(fold)[0], output / "runs") for fold in partitions
            ]
        cases, files, notes = [], {}, ()
        for number, partition in enumerate(partitions):
            fold_files = {method: jobs[number].result() for method, jobs in trained.items()}
            files |= dict.fromkeys(partition.test.patients, fold_files)
            cases += [
                replace(case, source="crossed")
                for case in predict_cases(load_cached_model(fold_files[MODEL]), partition.test)
            ]
        crossed, held_out = collect_predictions(pool, arguments.masks, grades, dataset, files), defaultdict(list)
        if arguments.held_out:
            model = load_cached_model(arguments.model)
            notes = (f"The held-out scans are scored by the model {model.identity.sha256[:12]}.",)
            held_out_dataset = prepare_dataset([arguments.held_out], output / "held-out", grades, "verse").dataset
            held_out_dataset = provenance.select_unseen_patients(held_out_dataset, model.trained_on)
            results = predict_cases(model, held_out_dataset, AverageShapes([dataset, held_out_dataset]))
            cases += [replace(case, source="held-out") for case in results]
            files = {patient: {MODEL: arguments.model} for patient in held_out_dataset.patients}
            held_out = collect_predictions(pool, arguments.held_out, grades, held_out_dataset, files)

    print(write_evaluation(Evaluation(tuple(cases), notes), output / "clean"))
    (output / "robustness.md").write_text(text := format_report(crossed, held_out), "utf-8")
    print(text)


if __name__ == "__main__":
    main()
