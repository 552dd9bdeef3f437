"""Steps for a Slicer without the extension."""

import screen
import slicer
import user


def open_scene(scene):
    assert not hasattr(slicer.modules, "vertebrafracture")
    slicer.util.mainWindow().setGeometry(0, 0, 1920, 1080)
    user.open_scene(scene)
    red, _, blue = screen.grab_pixels(screen.get_3d_view()).astype(int).T
    assert len(screen.get_visible_views()) >= 4 and (blue > red + 50).mean() > 0.002, "no blue vertebra shows"
