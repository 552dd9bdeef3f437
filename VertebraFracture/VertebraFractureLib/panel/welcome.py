"""What an empty panel shows: how to begin, and samples to try."""

from collections.abc import Callable

import slicer

from vertebra_fracture import inputs
from vertebra_fracture.core import InputError, Volume, import_on_use

from .. import sample_data
from ..scene.segments import add_segmentation
from .controls import create_button, create_column, create_label, create_row

INSTRUCTIONS = (
    "Load a CT of the chest or abdomen, by dragging its file or DICOM directory into Slicer. Choose it above and press "
    "Apply. If you have a segmentation of the vertebrae, choose that too.\n\nNo scan at hand? Try a sample:"
)
_SYNTHETIC_LEVELS = ("T11", "T12", "L1", "L2", "L3")


class WelcomeBox:
    """Visible while no input is selected."""

    def __init__(self, launch_task: Callable[[Callable[[], None]], None]) -> None:
        self.instructions = create_label()
        self.instructions.text = INSTRUCTIONS
        self.real_sample = create_button(
            "Real spine (download)",
            "A segmentation with three fractures, from the VerSe data set on GitHub.",
            lambda: launch_task(_download_sample),
        )
        self.synthetic_sample = create_button(
            "Synthetic spine", "A generated CT and segmentation with one fracture.", lambda: launch_task(_add_phantom)
        )
        self.widget = create_column(self.instructions, create_row(self.real_sample, self.synthetic_sample, None))


def _download_sample() -> None:
    try:
        with slicer.util.WaitCursor():
            import_on_use("SampleData").downloadSample(sample_data.SAMPLE_TITLE)
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(f"the sample could not be downloaded ({error}); try the synthetic spine") from error


def _add_phantom() -> None:
    spine = inputs.make_synthetic_spine(_SYNTHETIC_LEVELS, {"L1": ("wedge", 0.45)})
    ct = inputs.make_synthetic_ct(spine)
    ct_node = slicer.util.addVolumeFromArray(ct.voxels.T, ct.ijk_to_ras, "Synthetic CT, not a patient")
    consecutive = (spine.voxels - spine.voxels[spine.voxels > 0].min() + 1) * (spine.voxels > 0)
    add_segmentation(ct_node, Volume(consecutive, spine.ijk_to_ras), _SYNTHETIC_LEVELS, "Synthetic vertebrae")
