"""Screenshots for the manual, taken by tools/take_screenshots.py."""

from pathlib import Path

import screen
import slicer
import user
import views
from user import get_panel

from VertebraFractureLib.state import parts

_VIEW_WIDTH_PX, _MAX_WIDGET_WIDTH_PX = 400, 2**24 - 1


def capture_sample(mask, ct, path):
    user.reset_window(1920, 1080)
    user.run_analysis(user.load_mask(mask), slicer.util.loadVolume(ct))
    user.click(get_panel().decisions.confirm)
    screen.save_screenshot(path)


def capture_key_points(path):
    user.click(get_panel().views.buttons["Key points"])
    views.point_at_key_point()
    screen.save_screenshot(path)


def capture_view_presets():
    return [_capture_preset(name) for name, button in get_panel().views.buttons.items() if button.enabled]


def capture_single_vertebra():
    slicer.util.mainWindow().resize(1920, 640)
    user.process_events()
    user.click(get_panel().views.alone)
    paths = [
        _capture_preset(name)
        for name in ("Restored", "Key points", "Reconstruction")
        if get_panel().views.buttons[name].enabled
    ]
    user.click(get_panel().views.buttons["Findings"])
    get_panel().display.check_boxes[parts.ENDPLATES].click()
    return [*paths, _save_3d_view("Endplates")]


def capture_follow_up(prior_mask, current_mask, path):
    user.reset_window(1920, 1080)
    prior, _ = (user.run_analysis(user.load_mask(mask)) for mask in (prior_mask, current_mask))
    user.select_item(get_panel().prior.choice, prior.name)
    screen.save_screenshot(path)


def capture_with_ct(mask, ct, path):
    user.reset_window(1440, 900, "Dark Slicer")
    user.run_analysis(user.load_mask(mask), slicer.util.loadVolume(ct))
    screen.save_screenshot(path)


def capture_plain_ct(ct, path):
    user.reset_window(1440, 900)
    user.select_item(get_panel().inputs.segmenter_choice, "Built-in")
    user.run_analysis(None, slicer.util.loadVolume(ct))
    screen.save_screenshot(path)


def _capture_preset(name):
    user.click(get_panel().views.buttons[name])
    return _save_3d_view(name)


def _save_3d_view(caption):
    layouts = slicer.app.layoutManager()
    layouts.setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutOneUp3DView)
    layouts.threeDWidget(0).setFixedWidth(_VIEW_WIDTH_PX)
    user.process_events(1.0)
    screen.save_screenshot(path := Path(f"{caption}.png").resolve(), screen.get_3d_view())
    layouts.threeDWidget(0).minimumWidth, layouts.threeDWidget(0).maximumWidth = 0, _MAX_WIDGET_WIDTH_PX
    return str(path)
