"""Remake the pictures of the report, the demo and a cohort for the docs. Needs Chromium.

    python Testing/tools/draw_report.py sub-verse004_seg-vert_msk.nii.gz

The mask is VerSe's (Sekuboyina et al. 2021, Loeffler et al. 2020, Liebl et al. 2021), CC BY-SA 4.0, as is report.png.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from vertebra_fracture import analyze
from vertebra_fracture.cli import main
from vertebra_fracture.inputs.nifti import write_nifti
from vertebra_fracture.inputs.phantom import VERSE_NUMBERS, make_synthetic_spine
from vertebra_fracture.outputs.report import write_report

REPOSITORY = Path(__file__).resolve().parents[2]
SCREENSHOTS = REPOSITORY / "Resources" / "Screenshots"
TITLE = "sub-verse004 (VerSe data set, CC BY-SA 4.0)"
CHROMIUM_FLAGS = "--disable-quic --no-first-run --disable-background-networking --disable-component-update"


def take_screenshot(page, image_path, size):
    root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    options = [f"--user-data-dir={page.parent / 'browser'}", f"--window-size={size}", f"--screenshot={image_path}"]
    flags = ["--headless", "--disable-gpu", "--hide-scrollbars", "--disable-sync", *CHROMIUM_FLAGS.split()]
    command = ["chromium", *flags, *root, *options]
    subprocess.run([*command, page.as_uri()], check=True, capture_output=True)


def write_cohort(directory):
    """A synthetic study of each category."""
    fractures = [{}, {"L1": ("wedge", 0.45)}, {"T12": ("wedge", 0.13)}, {"T11": ("crush", 0.45)}, {}]
    spines = [make_synthetic_spine(fractures=spine_fractures) for spine_fractures in fractures]
    spines[-1].voxels[spines[-1].voxels == VERSE_NUMBERS["L1"]] = 0
    directory.mkdir()
    for number, spine in enumerate(spines, 1):
        write_nifti(spine, directory / f"synthetic-{number}_seg.nii.gz")
    (directory / "synthetic-6_seg.nii.gz").write_bytes((directory / "synthetic-1_seg.nii.gz").read_bytes()[:5000])


if __name__ == "__main__":
    SCREENSHOTS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        directory = Path(name)
        write_report(analyze(sys.argv[1]), directory / "verse.html", title=TITLE)
        take_screenshot(directory / "verse.html", SCREENSHOTS / "report.png", "980,1500")
        main(["demo", "--output", name])
        shutil.copy(directory / "demo.png", SCREENSHOTS / "demo.png")
        write_cohort(directory / "scans")
        with contextlib.chdir(directory):
            main(["batch", "scans", "--output", "cohort", "--labels", "verse"])
        take_screenshot(directory / "cohort" / "index.html", REPOSITORY / "docs" / "images" / "cohort.png", "1440,640")
