"""Time the worklist in a desktop Slicer, and watch its memory.

SLICER=/path/to/Slicer python Testing/benchmarks/worklist_speed.py [--steps 200]    # needs psutil 7.2 in Slicer

The list has 10,000 studies, which are one synthetic spine under many names. Two other readers have signed every study,
and disagree on one in twenty. Each step presses "All as shown" once the next study is loaded, as it is by the time a
reader has looked at this one. The module preloads the cohort once its directory is in the form, so opening is timed
twice: with Open clicked at once, and a few seconds later. The Disputed filter is also timed twice: when its first study
must be loaded, and when that is in memory. Each of these has two times: until the list is usable, and until its first
study is displayed. Resident memory includes freed blocks that the allocator keeps, so a leak shows best in the heap.
"""

import argparse
import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import numpy as np

from desktop.application import Window
from graded_phantoms import write_volume
from screened_phantoms import screen_files
from vertebra_fracture.cohort import BatchOptions, Reader, StudyStore
from vertebra_fracture.core.levels import THORACOLUMBAR, TRANSITIONAL_LEVELS
from vertebra_fracture.inputs import StudyFiles
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine
from vertebra_fracture.outputs import read_results

DISPUTED_INTERVAL = 20
STARTUP_S, FORM_S = 8, 5
WARM_UP_STEPS = 10  # until the studies ahead and behind are held, and Slicer's caches are filled


def make_cohort(directory, vertebra_count, ct_pixels, study_count, step_count):
    """Write a synthetic cohort, and return its results directory and the CT's shape."""
    spine = make_synthetic_spine(
        [level for level in THORACOLUMBAR if level not in TRANSITIONAL_LEVELS][-vertebra_count:],
        {"L1": ("wedge", 0.45)},
    )
    ct = make_synthetic_ct(spine)
    margins = [max(0, ct_pixels - size) for size in ct.voxels.shape[:2]] + [0]
    voxels = np.pad(ct.voxels, [(margin // 2, margin - margin // 2) for margin in margins], constant_values=-1000)
    write_volume(spine, mask_file := directory / "spine_seg.nii.gz")
    write_volume(ct.with_voxels_at(voxels, -(np.array(margins) // 2)), ct_file := directory / "spine_ct.nii")
    (entry,) = screen_files(
        directory / "one", [StudyFiles("spine", "", mask_file, ct_file)], BatchOptions("verse", report=False)
    )
    (directory / "one" / "spine" / "sources.json").unlink()  # it names one study
    names = (f"s{index:06}" for index in range(study_count))
    entries = [replace(entry, name=name, patient=name, id=name) for name in names]
    store = StudyStore(directory / "results")
    store.save_studies(entries)
    disputed = entries[step_count + 2 :: DISPUTED_INTERVAL]  # past the studies that the steps load
    for entry in [*entries[: step_count + 2], *disputed[:2]]:
        shutil.copytree(directory / "one" / "spine", store.get_results_directory(entry))
    record_readings(store, entries, {entry.id for entry in disputed}, read_results(directory / "one" / "spine"))
    return store.directory, voxels.shape


def record_readings(store, entries, disputed_ids, study):
    """Sign every study as two readers, who accept the model's grades except in each disputed study's last level."""
    agreed = [finding.with_review(grade=finding.grade) for finding in study]
    differing = [*agreed[:-1], agreed[-1].with_review(grade=2)]
    with mock.patch("os.fsync"):  # shortens the setup
        for entry in entries:
            store.readings.record_decisions(Reader("First"), entry, agreed, sign=True)
            findings = differing if entry.id in disputed_ids else agreed
            store.readings.record_decisions(Reader("Second"), entry, findings, sign=True)


@contextmanager
def open_window(directory):
    """Start a Slicer, and wait until the module has loaded its model."""
    directory.mkdir()
    window = Window(os.environ["SLICER"], directory)
    try:
        window.call("user.reset_window", 1440, 900)
        window.call("user.process_events", STARTUP_S)
        yield window
    finally:
        window.quit()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--vertebrae", type=int, default=17)
    parser.add_argument("--ct-pixels", type=int, default=512, help="the width of a slice")
    parser.add_argument("--listed", type=int, default=10_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        step_count = WARM_UP_STEPS + arguments.steps
        results, shape = make_cohort(
            Path(temporary_directory), arguments.vertebrae, arguments.ct_pixels, arguments.listed, step_count
        )
        with open_window(Path(temporary_directory) / "first") as window:
            listings = {"Open at once": window.call("cohort.time_opening", results, 0)}
        with open_window(Path(temporary_directory) / "second") as window:
            listings[f"Open after {FORM_S} s"] = window.call("cohort.time_opening", results, FORM_S)
            rows = np.array([window.call("cohort.time_step") for _ in range(step_count)])[WARM_UP_STEPS:]
            for state in ("on disk", "in memory"):
                *times_s, disputed_count = window.call("cohort.time_disputed_filter")
                listings[f"Disputed filter ({disputed_count} studies, the first {state})"] = times_s
    showing_s, drawing_s, showing_cpu_s, drawing_cpu_s = np.median(rows[:, :4], axis=0)
    print(f"{arguments.listed:,} studies with {arguments.vertebrae} vertebrae and a CT of {shape}.")
    print(f"The next study's times are medians of {arguments.steps} steps.\n")
    print("| Step | Seconds | CPU seconds |\n|---|---|---|")
    for name, times_s in listings.items():
        print(f"| {name}, until the list is usable | {times_s[0]:.2f} | {times_s[1]:.2f} |")
        print(f"| {name}, until the first study is displayed | {times_s[2]:.2f} | {times_s[3]:.2f} |")
    print(f"| Next study, until the views are ready to draw | {showing_s:.2f} | {showing_cpu_s:.2f} |")
    print(f"| Drawing them | {drawing_s:.2f} | {drawing_cpu_s:.2f} |")
    for name, megabytes in zip(("Slicer", "its workers", "Slicer's allocated heap"), rows[:, 4:].T, strict=True):
        tenths = np.array_split(megabytes, min(10, len(rows)))
        print(f"\nMB of {name}, by tenth of the steps:", *(f"{np.median(tenth):.0f}" for tenth in tenths))


if __name__ == "__main__":
    main()
