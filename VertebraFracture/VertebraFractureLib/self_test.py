"""The test behind Slicer's Reload and Test: a synthetic spine, from a label map node to colored models."""

import unittest
from collections.abc import Callable

import numpy as np
import slicer

from vertebra_fracture import AnalysisOptions
from vertebra_fracture.inputs import make_synthetic_spine

from . import install
from .logic import Logic
from .state import parts


def run_self_test(test_case: unittest.TestCase, show_message: Callable[[str], None]) -> None:
    """Analyze a synthetic spine and check its models. Adds nodes to the scene and removes none."""
    test_case.assertTrue(install.ensure_modules(install.ANALYSIS_MODULES), "the packages were not installed")
    show_message("Analysing a synthetic spine with a severe wedge fracture of L1")
    spine = make_synthetic_spine(("T11", "T12", "L1", "L2", "L3"), {"L1": ("wedge", 0.5)})
    node = slicer.util.addVolumeFromArray(spine.voxels.T, spine.ijk_to_ras, "Synthetic", "vtkMRMLLabelMapVolumeNode")
    result = Logic().run(node, None, AnalysisOptions(labels="verse"))

    test_case.assertEqual([finding.level for finding in result.study.vertebrae if finding.fractured], ["L1"])
    nodes = result.get_parts()
    for finding in result.study.vertebrae:
        surface = nodes[finding.level, parts.SURFACE]
        test_case.assertTrue(
            np.allclose(surface.GetDisplayNode().GetColor(), result.appearance.get_color(finding, result.study))
        )
        for part in (parts.POINTS, parts.KEY_POINTS, parts.RECONSTRUCTION):
            center_ras = nodes[finding.level, part].GetPolyData().GetCenter()
            np.testing.assert_allclose(center_ras, surface.GetPolyData().GetCenter(), atol=15)
    show_message("The test passed")
