"""CPU time of run-based component labeling against scipy and scikit-image, on the arrays that `build_solid` labels.

python Testing/benchmarks/components.py MASK...
"""

import sys
import time
from functools import partial
from unittest import mock

from scipy import ndimage
from skimage import measure

from vertebra_fracture.inputs import read_vertebrae
from vertebra_fracture.morphometry import solid
from vertebra_fracture.morphometry.components import select_main_components
from vertebra_fracture.quality import measure_spine


def measure_cpu_ms(function, inputs, repeat_count=5):
    """Return the minimum CPU time of applying `function` to all `inputs`."""
    durations_s = []
    for _ in range(repeat_count):
        start_s = time.process_time()
        for value in inputs:
            function(value)
        durations_s.append(time.process_time() - start_s)
    return 1000 * min(durations_s)


def main(paths):
    spines = [read_vertebrae(path) for path in paths]
    with mock.patch.object(solid, "select_main_components", wraps=select_main_components) as spy:
        for masks in spines:
            measure_spine(masks)
    volumes = [call.args[0] for call in spy.call_args_list]
    arrays = [volume.voxels != 0 for volume in volumes]
    cases = {
        "select_main_components, labeling and selection": (select_main_components, volumes),
        "scipy.ndimage.label, labeling only": (ndimage.label, arrays),
        "skimage.measure.label, labeling only": (partial(measure.label, connectivity=1), arrays),
        "measure_spine, in total": (measure_spine, spines),
    }
    for name, (function, inputs) in cases.items():
        print(f"{name}: {measure_cpu_ms(function, inputs) / len(volumes):.2f} ms per vertebra, of {len(volumes)}")


if __name__ == "__main__":
    main(sys.argv[1:])
