"""Handle the studies of a saved scene, which may be opened in a Slicer that lacks the packages to read them."""

import slicer

from vertebra_fracture.core import InputError

from . import install
from .scene.input_nodes import Node
from .scene.migration import migrate_studies
from .scene.result import SceneResult
from .scene.visibility import hide_result


def is_installed() -> bool:
    """Return whether the packages that read a stored study are installed."""
    return not install.find_missing_modules(install.RESULT_MODULES)


def on_scene_imported() -> None:
    """Offer any missing packages, then migrate the studies."""
    try:
        offer_installation()
    except InputError as error:
        slicer.util.errorDisplay(str(error))
    migrate_if_installed()


def offer_installation() -> None:
    """Offer to install the packages if the scene has a study, unless Slicer has no window for the dialog."""
    scene = slicer.mrmlScene
    if not SceneResult.find_all() or is_installed() or scene.IsBatchProcessing() or not slicer.app.layoutManager():
        return
    scene.StartState(scene.BatchProcessState)  # the panel waits while pip runs, and updates afterwards
    try:
        install.ensure_modules(install.RESULT_MODULES)
    finally:
        scene.EndState(scene.BatchProcessState)


def migrate_if_installed() -> None:
    """Migrate the scene's studies, or leave them unchanged if they cannot be read yet."""
    if SceneResult.find_all() and is_installed():
        migrate_studies()


def remove_hidden_parts(study_node: Node) -> None:
    """Remove the study's parts that are not in its folder item."""
    result = SceneResult(study_node)
    hide_result(result)  # views log errors for visible nodes whose color table is missing
    result.remove_parts([key for key, part in result.get_parts().items() if part.GetHideFromEditors()])
