"""Time the Slicer module on slicer-core, from the opening of the module: `python Testing/benchmarks/slicer_speed.py`.

The scene and the panel are real. Drawing is left out, since here it would be a software renderer's, and so is the
work of the desktop application's own widgets, such as the Data module's tree.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "VertebraFracture"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import psutil
import slicer

from slicer_host import files, host
from slicer_host.panel_driver import ENTRY, PanelDriver
from vertebra_fracture.core.levels import THORACOLUMBAR, TRANSITIONAL_LEVELS
from vertebra_fracture.inputs.phantom import make_synthetic_ct, make_synthetic_spine


def time_action(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def wait_for_worker(driver):
    """Wait until the worker has loaded the model, as it does while a user selects the input."""
    launcher = psutil.Process(driver.panel.logic.worker.start().process.pid)
    driver.host.wait_until(launcher.children)
    while launcher.children()[0].cpu_percent(0.3) > 5:
        pass


def time_round(driver, load):
    slicer.mrmlScene.Clear()
    source, ct = load()
    driver.wait_until_idle()
    started = time.perf_counter()
    blocks_s = [time_action(lambda: driver.start_analysis(source, ct))]
    blocks_s.append(driver.host.wait_until(lambda: driver.panel.result or not driver.panel.task_runner.is_running))
    colored_s = time.perf_counter() - started
    blocks_s.append(driver.host.wait_until(lambda: not driver.panel.task_runner.is_running))
    complete_s = time.perf_counter() - started
    assert driver.panel.result, driver.status
    blocks_s.append(driver.wait_until_idle())
    clicks_s = [time_action(lambda level=level: driver.click_row(level)) for level in driver.get_rows()]
    return {
        "Apply to coloured models": colored_s,
        "Apply to all point clouds and reconstructions": complete_s,
        "Slowest row click": max(clicks_s),
        "A reader's decision": time_action(driver.panel.decisions.deformity.click),
        "Longest block of the window during Apply": max(blocks_s),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mask", type=Path, help="a label map; by default a synthetic spine of 17 vertebrae")
    parser.add_argument("--with-ct", action="store_true", help="add a synthetic CT to the synthetic spine")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    spine = make_synthetic_spine(
        [level for level in THORACOLUMBAR if level not in TRANSITIONAL_LEVELS], {"L1": ("wedge", 0.45)}
    )
    ct = make_synthetic_ct(spine) if arguments.with_ct else None

    def load():
        if arguments.mask:
            return files.load_volume(arguments.mask, label_map=True), None
        return files.add_volume(spine, "spine", "vtkMRMLLabelMapVolumeNode"), ct and files.add_volume(ct, "CT")

    slicer_host = host.get_host()
    start_up_s = time_action(lambda: slicer_host.discover_module(ENTRY))
    driver = PanelDriver(slicer_host)
    ready_s = time_action(lambda: wait_for_worker(driver))
    first_round, *warm_rounds = (time_round(driver, load) for _ in range(1 + arguments.rounds))
    print(f"{len(driver.get_rows())} vertebrae; median of {arguments.rounds} rounds\n\n| Step | Seconds |\n|---|---|")
    print(f"| Added to Slicer's start | {start_up_s:.3f} |")
    print(f"| Opening the module to a ready worker | {ready_s:.3f} |")
    print(f"| First Apply to coloured models | {first_round['Apply to coloured models']:.3f} |")
    for step in first_round:
        print(f"| {step} | {statistics.median(times[step] for times in warm_rounds):.3f} |")
    driver.widget.cleanup()


if __name__ == "__main__":
    main()
