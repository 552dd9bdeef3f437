"""Text at pixel positions in a view. MRML has no node for that, so it is drawn with VTK actors."""

from collections.abc import Sequence
from dataclasses import dataclass

import vtk

from vertebra_fracture.outputs import Rgb

from .layout import PLOT_VIEW_ID, get_view

_actors: dict[tuple[str, str], list[vtk.vtkTextActor]] = {}  # by view ID and group


@dataclass(frozen=True)
class ViewText:
    """Left-aligned text on a translucent background."""

    text: str
    position_px: tuple[float, float]  # from the view's lower left corner; a negative y counts from the top
    color: Rgb = (1.0, 1.0, 1.0)
    is_highlighted: bool = False  # inverted
    vertical_alignment: int = vtk.VTK_TEXT_CENTERED
    font_size_pt: int = 14


def set_texts(view_id: str, group: str, texts: Sequence[ViewText]) -> None:
    """Replace the texts of `group` in a view. Does nothing if the view has no widget."""
    actors = _actors.setdefault((view_id, group), [])
    if not ((actors or texts) and (view := get_view(view_id))):
        return
    renderer = view.renderWindow().GetRenderers().GetFirstRenderer()
    while len(actors) > len(texts):
        renderer.RemoveViewProp(actors.pop())
    actors += [vtk.vtkTextActor() for _ in texts[len(actors) :]]
    for actor, text in zip(actors, texts, strict=True):
        _configure_actor(actor, text)
        renderer.AddViewProp(actor)
    if view_id != PLOT_VIEW_ID:  # a plot view has no such method, and renders when its chart changes
        view.scheduleRender()


def get_texts(view_id: str, group: str) -> list[str]:
    """Return the texts of `group` that a view shows."""
    return [actor.GetInput() for actor in _actors.get((view_id, group), [])]


def clear_all() -> None:
    """Remove every text from every view."""
    for view_id, group in _actors:
        set_texts(view_id, group, [])


def _configure_actor(actor: vtk.vtkTextActor, text: ViewText) -> None:
    actor.SetInput(text.text.replace("$", "S").replace("|", "/"))  # VTK would parse these as MathText and columns
    anchor = vtk.vtkCoordinate()
    anchor.SetCoordinateSystemToNormalizedViewport()
    anchor.SetValue(0, text.position_px[1] < 0)
    actor.GetPositionCoordinate().SetReferenceCoordinate(anchor)
    actor.SetPosition(*text.position_px)
    actor.SetLayerNumber(1)
    style = actor.GetTextProperty()
    style.SetFontSize(text.font_size_pt)
    style.SetVerticalJustification(text.vertical_alignment)
    style.SetBold(text.is_highlighted)
    style.SetColor(*((0.0, 0.0, 0.0) if text.is_highlighted else text.color))
    style.SetBackgroundColor(*(text.color if text.is_highlighted else (0.0, 0.0, 0.0)))
    style.SetBackgroundOpacity(1.0 if text.is_highlighted else 0.6)
