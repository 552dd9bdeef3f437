"""`vertebra-fracture check-gpu`: compare a GPU's results with the CPU's, and time both."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import vertebra_fracture

from .. import core, ct, inputs
from . import options
from .console import print_progress
from .demo import make_demo_spine
from .exit_codes import EXIT_FAILURE, EXIT_SUCCESS

if TYPE_CHECKING:
    from ..pipeline import Pipeline

REPEAT_COUNT = 3
RUN_MANY_COUNT = 8
# The largest accepted difference between the devices.
TOLERANCES = {"voxels (%)": 0.1, "verdicts": 0, "probability": 0.01, "mask quality": 0.01, "height (mm)": 0.2}


@dataclass(frozen=True)
class Comparison:
    """One job on both devices."""

    job: str
    cpu_s: float
    gpu_s: float
    differences: dict[str, float]  # by the keys of TOLERANCES
    fallbacks: tuple[str, ...]  # the warnings that only the GPU's result has

    @property
    def is_passed(self) -> bool:
        return not self.fallbacks and all(value <= TOLERANCES[name] for name, value in self.differences.items())


def add_parser(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "check-gpu",
        help="compare a GPU's results with the CPU's, and time both",
        description="Run the built-in segmenter and the analysis on the CPU and on a GPU, and print a table of their "
        "times and differences. Writes no file. The exit status is 1 if the GPU fails or its results differ.",
    )
    parser.add_argument("scans", type=Path, nargs="*", metavar="SCAN", help="masks or CTs (default: a synthetic spine)")
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N or mps (default: %(default)s)")
    options.add_labels_option(parser)
    options.add_model_option(parser)
    parser.set_defaults(run=run_check_gpu)


def run_check_gpu(arguments: argparse.Namespace) -> int:
    cpu, gpu = (vertebra_fracture.Pipeline(arguments.model, ct.BUILTIN, name) for name in ("cpu", arguments.device))
    if gpu.model.device == "cpu":
        raise core.InputError(f"there is no GPU to check ({'; '.join(gpu.model.warnings) or 'the device is the CPU'})")
    comparisons: list[Comparison] = []
    for name, scan in _read_scans(arguments.scans, arguments.labels):
        print_progress(f"Checking {name}")
        comparisons += _compare_devices(cpu, gpu, name, scan)
    print(f"{_describe_machine(gpu.model.device)}\n\n{_format_table(comparisons)}\n")
    for warning in dict.fromkeys(warning for comparison in comparisons for warning in comparison.fallbacks):
        print(f"Warning: {warning}")
    is_passed = all(comparison.is_passed for comparison in comparisons)
    print("The GPU gives the CPU's results." if is_passed else "The GPU failed the check. Use --device cpu.")
    return EXIT_SUCCESS if is_passed else EXIT_FAILURE


def _read_scans(paths: list[Path], labels: str | None) -> Iterator[tuple[str, "inputs.Scan"]]:
    """Yield the scans by number, since the table is meant to be shared and a file name may identify a patient."""
    for number, path in enumerate(paths, 1):
        yield f"scan {number}", inputs.read_study(path, None, labels)
    if not paths:
        spine = make_demo_spine()
        synthetic_ct = inputs.make_synthetic_ct(spine)
        yield "synthetic CT", inputs.read_study(synthetic_ct)
        yield "damaged synthetic mask", inputs.read_study(_damage_mask(spine), synthetic_ct, "verse")


def _damage_mask(spine: "core.Volume") -> "core.Volume":
    """Give the upper anterior part of a vertebra the label of the one above it, so that the repair's decoder runs."""
    voxels, label = spine.voxels.copy(), spine.voxels.max() - 2
    _, y, z = (voxels == label).nonzero()
    corner = voxels[:, int(y.mean()) :, int(z.mean() + z.std() / 2) :]
    corner[corner == label] = label - 1
    return core.Volume(voxels, spine.ijk_to_ras)


def _compare_devices(cpu: "Pipeline", gpu: "Pipeline", name: str, scan: "inputs.Scan") -> Iterator[Comparison]:
    """Compare each job on identical input: both devices analyse the masks that the CPU has segmented."""

    def compare_job(
        job: str, run: Callable[["Pipeline"], Any], measure: Callable[[Any, Any], dict[str, float]]
    ) -> tuple[Comparison, Any]:
        (cpu_s, expected), (gpu_s, actual) = (_time_job(run, pipeline) for pipeline in (cpu, gpu))
        fallbacks = tuple(warning for warning in actual.warnings if warning not in expected.warnings)
        return Comparison(f"{job}, {name}", cpu_s, gpu_s, measure(expected, actual), fallbacks), expected

    if scan.masks is None:
        comparison, scan = compare_job("Segmentation", lambda pipeline: pipeline.segment(scan), _compare_label_maps)
        yield comparison
    yield compare_job("Analysis", lambda pipeline: pipeline.run(scan), _compare_studies)[0]
    yield compare_job(
        f"run_many of {RUN_MANY_COUNT}",
        lambda pipeline: list(pipeline.run_many([scan] * RUN_MANY_COUNT))[-1],
        _compare_studies,
    )[0]


def _time_job(run: Callable[["Pipeline"], Any], pipeline: "Pipeline") -> tuple[float, Any]:
    """Return the median time and the last result. The median excludes the first run, which loads the networks."""
    durations_s = []
    for _ in range(REPEAT_COUNT):
        start_s = time.perf_counter()
        result = run(pipeline)
        durations_s.append(time.perf_counter() - start_s)
    return statistics.median(durations_s), result


def _compare_label_maps(expected: "inputs.Scan", actual: "inputs.Scan") -> dict[str, float]:
    assert expected.segmentation and actual.segmentation
    first, second = expected.segmentation.label_map.voxels, actual.segmentation.label_map.voxels
    return {"voxels (%)": float(100 * (first != second).sum() / (first != 0).sum())}


def _compare_studies(expected: "core.Study", actual: "core.Study") -> dict[str, float]:
    pairs = list(zip(expected.vertebrae, actual.vertebrae, strict=True))

    def get_max_difference(name: str) -> float:
        return max((abs((getattr(a, name) or 0) - (getattr(b, name) or 0)) for a, b in pairs), default=0.0)

    verdict_fields = "level", "reason", "grade", "fractured", "mask_repaired"
    return {
        "verdicts": sum(any(getattr(a, name) != getattr(b, name) for name in verdict_fields) for a, b in pairs),
        "probability": get_max_difference("probability"),
        "mask quality": get_max_difference("mask_quality"),
        "height (mm)": get_max_difference("lowest_height_mm"),
    }


def _describe_machine(device: str) -> str:
    torch = core.import_on_use("torch")
    card = torch.cuda.get_device_name(device) if device.startswith("cuda") else device
    return f"{card}; {core.get_core_count()} CPU cores; torch {torch.__version__}; VertebraFracture {core.VERSION}"


def _format_table(comparisons: list[Comparison]) -> str:
    """Return a Markdown table. The columns of TOLERANCES hold the largest differences."""
    rows = [["Job", "CPU (s)", "GPU (s)", "Speed-up", *(name.capitalize() for name in TOLERANCES), "Check"]]
    for item in comparisons:
        times = f"{item.cpu_s:.2f}", f"{item.gpu_s:.2f}", f"{item.cpu_s / item.gpu_s:.1f}x"
        differences = (f"{item.differences[name]:.2g}" if name in item.differences else "" for name in TOLERANCES)
        rows.append([item.job, *times, *differences, "passed" if item.is_passed else "FAILED"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)
