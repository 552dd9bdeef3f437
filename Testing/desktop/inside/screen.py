"""Read what is rendered on the screen."""

import numpy as np
import qt
import slicer
import user


def grab_pixels(widget):
    """Return the widget's (rows, columns, RGB) image."""
    user.process_events(0.1)
    if hasattr(widget, "forceRender"):
        widget.forceRender()
    image = widget.grab().toImage().convertToFormat(qt.QImage.Format_RGB888)
    data = qt.QByteArray()
    buffer = qt.QBuffer(data)
    buffer.open(qt.QIODevice.WriteOnly)
    image.save(buffer, "PPM")
    size = image.height(), image.width(), 3
    return np.frombuffer(buffer.data().data()[-np.prod(size) :], np.uint8).reshape(size)


def get_3d_view():
    return slicer.app.layoutManager().threeDWidget(0).threeDView()


def project_to_3d_view(point_ras):
    """Return the (row, column) of `point_ras` in the 3D view, as fractions of its size."""
    window = get_3d_view().renderWindow()
    renderer = window.GetRenderers().GetFirstRenderer()
    renderer.SetWorldPoint(*point_ras, 1.0)
    renderer.WorldToDisplay()
    x, y, _ = renderer.GetDisplayPoint()
    return np.array([1 - y / window.GetSize()[1], x / window.GetSize()[0]])


def assert_vertebrae_visible(result):
    """Assert that every assessed body is rendered in the 3D view in its finding's color."""
    image = grab_pixels(get_3d_view())
    for finding in result.study.assessed:
        position = project_to_3d_view(finding.center_ras)
        assert ((position > 0) & (position < 1)).all(), f"{finding.level} lies outside the view"
        pixel, color = (
            image[tuple((position * image.shape[:2]).astype(int))],
            result.appearance.get_color(finding, result.study),
        )
        assert pixel.max() > 70 and np.allclose(_normalize_color(pixel), _normalize_color(color), atol=0.1), (
            f"{finding.level} shows as {pixel}"
        )


def get_visible_views():
    """Return the names of the visible views."""
    return sorted(widget.objectName for widget in slicer.app.layoutManager().viewWidgets() if widget.visible)


def save_screenshot(path, widget=None):
    slicer.util.forceRenderAllViews()
    user.process_events()
    assert (widget or slicer.util.mainWindow()).grab().save(str(path))


def _normalize_color(color):
    return np.array(color, float) / np.linalg.norm(color)
