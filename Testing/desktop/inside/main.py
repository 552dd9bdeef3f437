"""Runs inside Slicer and serves the request files that the tests write to the working directory."""

import importlib
import json
import re
import sys
import traceback
from pathlib import Path

import qt
import slicer

sys.path.insert(0, str(Path(__file__).parent))
DIRECTORY = Path.cwd()
LEVEL_COLUMN, ERROR_LEVELS = 2, ("Error", "Critical", "Fatal")
# Slicer logs these by itself: on opening a scene with an oblique slice, and on closing one with two segmentations.
IGNORED_MESSAGES = re.compile(
    "invalid orientation preset name: Reformat|per-segment subject hierarchy node cannot be created"
)


def get_logged_errors(first_row):
    slicer.app.processEvents()
    log = slicer.app.errorLogModel()
    rows = [row for row in range(first_row, log.logEntryCount()) if log.index(row, LEVEL_COLUMN).data() in ERROR_LEVELS]
    return [text for text in map(log.logEntryDescription, rows) if text.strip() and not IGNORED_MESSAGES.search(text)]


def serve():
    request = DIRECTORY / "request.json"
    if request.exists():
        function, arguments = json.loads(request.read_text())
        request.unlink()
        first_row, value, errors = slicer.app.errorLogModel().logEntryCount(), None, []
        try:
            module, name = function.split(".")
            value = getattr(importlib.import_module(module), name)(*arguments)
        except Exception:
            errors.append(traceback.format_exc())
        (DIRECTORY / "response.draft").write_text(
            json.dumps({"value": value, "errors": errors + get_logged_errors(first_row)})
        )
        (DIRECTORY / "response.draft").replace(DIRECTORY / "response.json")
    qt.QTimer.singleShot(100, serve)


qt.QTimer.singleShot(100, serve)
