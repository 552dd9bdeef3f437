"""Draw the icons of the extension and its modules: `python Testing/tools/draw_icons.py`."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyBboxPatch, PathPatch
from matplotlib.path import Path as Outline

from vertebra_fracture.outputs.colors import get_probability_color

REPOSITORY = Path(__file__).resolve().parents[2]


def vertebra(axes, bottom, front_height, color, as_points):
    """From the side, the front on the left."""
    top_back, top_front, middle = bottom + 22, bottom + front_height, bottom + 11
    corners = [(17, bottom), (40, bottom + 3), (62, bottom), (59, middle), (62, top_back)]
    corners += [(40, (top_back + top_front) / 2 - 4), (17, top_front), (20, (bottom + top_front) / 2), (17, bottom)]
    if as_points:
        for x, y in [*corners[:-1], (73, middle + 3), (84, middle - 3)]:
            axes.add_patch(Circle((x, y), 3.9, color=color, linewidth=0))
        return
    outline = Outline(corners, [Outline.MOVETO] + [Outline.CURVE3] * 8)
    axes.add_patch(PathPatch(outline, color=color, linewidth=4, joinstyle="round", capstyle="round"))
    axes.plot([62, 72, 84], [middle + 4, middle + 3, middle - 4], color=color, linewidth=10, solid_capstyle="round")


def icon(path, training=False):
    figure = Figure(figsize=(2, 2))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 100), ylim=(0, 100), frameon=False, xticks=[], yticks=[])
    axes.add_patch(FancyBboxPatch((16, 16), 68, 68, "round,pad=16", color="#1c212b", linewidth=0))
    for bottom, front_height, probability in ((10, 22, 0), (39, 10, 1), (68, 22, 0)):
        vertebra(axes, bottom, front_height, get_probability_color(probability), training and probability)
    figure.savefig(REPOSITORY / path, dpi=64, transparent=True, metadata={"Software": None})


if __name__ == "__main__":
    icon("Resources/VertebraFracture.png")
    icon("VertebraFracture/Resources/Icons/VertebraFracture.png")
    icon("VertebraFractureTrain/Resources/Icons/VertebraFractureTrain.png", training=True)
