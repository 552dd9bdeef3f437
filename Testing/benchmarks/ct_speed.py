"""Times our own work between a CT file and its vertebrae, relative to TotalSegmentator's.

    PYTHONPATH=Testing python Testing/benchmarks/ct_speed.py [CT]

With a CT, it runs your TotalSegmentator's weights. Without one, it segments a synthetic CT of 512 x 512 x 300 with the
stand-in weights. Their networks take almost no time, so the ratio is then an upper bound.
"""

import argparse
import os
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

from example_studies import LEVELS
from standin_weights import FINE_SPACING_MM, create_coded_ct, write_standin_weights
from vertebra_fracture import ct as segmenters
from vertebra_fracture import inputs
from vertebra_fracture.core import Listener, Volume
from vertebra_fracture.ct.external import TotalSegmentator


def write_synthetic_ct(directory):
    os.environ["TOTALSEG_WEIGHTS_PATH"] = str(write_standin_weights(directory / "weights"))
    spine = create_coded_ct(inputs.make_synthetic_spine(LEVELS, {}, FINE_SPACING_MM / 2))
    padding = np.subtract((512, 512, 300), spine.voxels.shape)
    hu = np.pad(spine.voxels, np.c_[padding // 2, padding - padding // 2], constant_values=-40)
    hu += np.random.default_rng(0).integers(-20, 21, hu.shape, np.int16)  # so that it decompresses as slowly as a scan
    inputs.write_nifti(Volume(hu, spine.ijk_to_ras), directory / "ct.nii.gz")
    return directory / "ct.nii.gz"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ct", nargs="?", type=Path, metavar="CT")
    user_ct_path = parser.parse_args().ct
    with tempfile.TemporaryDirectory() as directory:
        ct_path = user_ct_path or write_synthetic_ct(Path(directory))
        timestamps = [time.perf_counter()]
        ct = inputs.read_ct(ct_path)
        timestamps.append(time.perf_counter())
        segmenter = TotalSegmentator()
        segmenter._worker.run_job("segmenter_timers:install_timers")
        segmentation = segmenter.segment(ct, ["vertebrae"], Listener())
        timestamps.append(time.perf_counter())
        inputs.write_nifti(segmentation.label_map, Path(directory, "mask.nii.gz"), segmentation.names)
        timestamps.append(time.perf_counter())
        masks = segmenters.extract_vertebrae(segmentation.label_map, segmentation.names)
        timestamps.append(time.perf_counter())
        library_duration_s = segmenter._worker.run_job("segmenter_timers:get_library_duration_s")

    steps = ("reading the CT", "the worker process, cropping and joining", "writing the mask", "splitting it")
    durations_s = {step: end - start for step, (start, end) in zip(steps, pairwise(timestamps), strict=True)}
    durations_s[steps[1]] -= library_duration_s
    print(f"{len(masks)} vertebrae in a CT of {' x '.join(map(str, ct.voxels.shape))}")
    for step, duration_s in durations_s.items():
        print(f"{duration_s:7.2f} s  {step}")
    print(f"{library_duration_s:7.2f} s  TotalSegmentator, with {'its own' if user_ct_path else 'stand-in'} weights")
    print(f"Our own work is {sum(durations_s.values()) / library_duration_s:.1%} of the segmenter's")


if __name__ == "__main__":
    main()
