"""Print a Markdown table of how much automatic masks, and their findings, differ from the ground truth.

python Testing/benchmarks/mask_agreement.py REFERENCE NAME=CANDIDATE... [--into docs/compare.md]
"""

import argparse
import re
from dataclasses import astuple
from pathlib import Path

import numpy as np

from vertebra_fracture import Study, analyze, load_model
from vertebra_fracture.comparison import compare

HEADER = ("Mask", "Lowest Dice", "Largest HD95, mm", "Largest change: height, mm", "Height loss", "Same grade")


def format_row(reference: str, candidate: str, reference_study: Study, study: Study) -> list[str]:
    reference_findings, candidate_findings = (
        {finding.level: finding for finding in result.vertebrae} for result in (reference_study, study)
    )
    structures = [
        structure for structure in compare(reference, candidate).structures if structure.name in reference_findings
    ]
    assessed = [finding for finding in reference_findings.values() if not finding.reason]
    pairs = [
        (first, second) for first in assessed if (second := candidate_findings.get(first.level)) and not second.reason
    ]
    changes_mm = [np.subtract(astuple(first.heights_mm), astuple(second.heights_mm)) for first, second in pairs]
    return [
        f"{min(structure.dice for structure in structures):.3f}",
        f"{max(structure.hd95_mm for structure in structures):.1f}",
        f"{np.abs(changes_mm).max():.1f}",
        f"{100 * max(abs(first.height_loss - second.height_loss) for first, second in pairs):.1f} points",
        f"{sum(first.grade == second.grade for first, second in pairs)} of {len(assessed)}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reference")
    parser.add_argument("candidates", nargs="+", metavar="NAME=CANDIDATE")
    parser.add_argument("--into", type=Path, help="replace the table in this page")
    arguments = parser.parse_args()
    model = load_model()
    reference_study = analyze(arguments.reference, model=model)
    rows = [HEADER, ["---"] + ["---:"] * (len(HEADER) - 1)]
    for name, _, path in (text.partition("=") for text in arguments.candidates):
        rows.append([name, *format_row(arguments.reference, path, reference_study, analyze(path, model=model))])
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    print(table)
    if arguments.into:
        page = arguments.into.read_text(encoding="utf-8")
        arguments.into.write_text(re.sub(r"(?m)^\| Mask \| .*\n(\|.*\n)*", table, page), encoding="utf-8")


if __name__ == "__main__":
    main()
