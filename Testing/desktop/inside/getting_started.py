"""The steps of a new user, which need no terminal. Each saves a screenshot in the working directory."""

import time

import screen
import slicer
import user

import cohort


def wait_until(condition, timeout_s=300):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_s} s"
        user.process_events(0.05)


def list_fractured_levels():
    return [finding.level for finding in user.get_panel().result.study if finding.fractured]


def analyze_sample():
    inputs = user.get_panel().inputs
    screen.save_screenshot("welcome.png")
    user.click(inputs.welcome.synthetic_sample)
    wait_until(lambda: inputs.source.currentNode() and inputs.ct.currentNode())
    user.click(inputs.apply)
    return list_fractured_levels()


def analyze_plain_ct(path):
    study = user.run_analysis(None, slicer.util.loadVolume(path)).study
    screen.save_screenshot("plain-ct.png")
    return study.segmenter, list_fractured_levels()


def name_labels(path, first_level):
    naming = user.get_panel().inputs.naming
    user.start_analysis(slicer.util.loadLabelVolume(path))
    user.wait_until_idle()
    user.select_item(naming.level_boxes[0], first_level)
    screen.save_screenshot("label-naming.png")
    user.click(naming.accept)
    return list_fractured_levels()


def screen_directory(scans, results):
    box = cohort.get_worklist_box()
    box.form.collapsed = False
    box.screening.scans.currentPath, box.directory.currentPath = scans, results
    user.click(box.screening.start)
    wait_until(lambda: not box.screening.task_runner.is_running)
    screen.save_screenshot("screening.png")
    box.form.collapsed = True


def train_model(masks, directory):
    slicer.util.selectModule("VertebraFractureTrain")
    panel = slicer.modules.vertebrafracturetrain.widgetRepresentation().self().panel
    panel.masks.currentPath, panel.directory.currentPath = masks, directory
    for step, options in (("prepare", ""), ("fit", "--steps 30 --batch-size 2 --device cpu")):
        panel.options.text = options
        user.click(panel.buttons[step])
        wait_until(lambda: not panel.task_runner.is_running)
        assert panel.status.text.endswith("has finished."), panel.log.plainText
    assert panel.progress.bar.value == panel.progress.bar.maximum > 1 and "%|" not in panel.log.plainText
    assert panel.progress.loss.visible
    screen.save_screenshot("training.png")
    user.click(panel.use_model)
    model_path = user.get_panel().inputs.model.currentPath
    user.get_panel().inputs.model.currentPath = ""
    return model_path
