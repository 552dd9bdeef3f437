"""Mouse input in the sagittal view, at anatomical positions."""

import numpy as np
import qt
import slicer
import user

_DRAG_STEP_COUNT = 4


def drag(start_ras, end_ras):
    _send_event(qt.QEvent.MouseMove, start_ras, qt.Qt.NoButton, qt.Qt.NoButton)
    _send_event(qt.QEvent.MouseButtonPress, start_ras, qt.Qt.LeftButton, qt.Qt.LeftButton)
    for point_ras in np.linspace(start_ras, end_ras, _DRAG_STEP_COUNT)[1:] if end_ras is not start_ras else ():
        _send_event(qt.QEvent.MouseMove, point_ras, qt.Qt.NoButton, qt.Qt.LeftButton)
    _send_event(qt.QEvent.MouseButtonRelease, end_ras, qt.Qt.LeftButton, qt.Qt.NoButton)
    user.wait_until_idle()


def click(point_ras):
    drag(point_ras, point_ras)


def _send_event(event_type, point_ras, button, buttons):
    widget = slicer.app.layoutManager().sliceWidget("Yellow")
    view, xy_to_ras = widget.sliceView(), slicer.util.arrayFromVTKMatrix(widget.mrmlSliceNode().GetXYToRAS())
    x, y, *_ = np.linalg.solve(xy_to_ras, [*point_ras, 1.0])
    position = qt.QPointF(round(x), view.height - 1 - round(y))
    slicer.app.sendEvent(view.VTKWidget(), qt.QMouseEvent(event_type, position, button, buttons, qt.Qt.NoModifier))
    user.process_events(0.03)
