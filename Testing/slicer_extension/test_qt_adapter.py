"""Check the adapter against recorded PythonQt results for the same expressions."""

import functools
import gc
import json
import pathlib

import numpy as np
import pytest

from slicer_host import qt_adapter as qt

OBSERVED = json.loads((pathlib.Path(__file__).parent / "pythonqt_observed.json").read_text())
# PythonQt accepts these, sometimes with a silently wrong result. The adapter must raise or agree.
RISKY = (".clicked.", "Changed.connect", ".finished.", "clickedd", "np.", "setText(", "2.7")
# The extension uses none of these, and the adapter does not model them.
NOT_MODELED = ("{1:2}", "bytes(", "QSettings", "'Signal'", "w.size()", "b.width", "setText(None)")


def evaluate_expression(expression):
    combo = qt.QComboBox()
    combo.addItems(["a", "b"])
    names = {"b": qt.QPushButton("x"), "t": qt.QTableWidget(2, 2), "c": combo, "s": qt.QSpinBox(), "w": qt.QWidget()}
    names |= {"item": qt.QTableWidgetItem("i"), "L": [], "qt": qt, "np": np}
    names |= {"functools": functools, "gc": gc, "pathlib": pathlib}
    try:
        exec(expression if "R=" in expression else f"R={expression}", names)
    except Exception as error:
        return f"!{type(error).__name__}"
    return "<method>" if callable(names["R"]) else repr(names["R"])


@pytest.mark.parametrize(
    "expression", [expression for expression in OBSERVED if not any(map(expression.__contains__, NOT_MODELED))]
)
def test_agrees_with_pythonqt_or_is_stricter(session_host, expression):
    actual = evaluate_expression(expression)
    assert actual == OBSERVED[expression] or (actual.startswith("!") and any(map(expression.__contains__, RISKY)))


def test_refuses_a_slot_that_pythonqt_would_never_call(session_host):
    with pytest.raises(TypeError):
        qt.QPushButton().connect("clicked()", functools.partial(print, 1))


def test_records_what_a_slot_raises(host):
    button = qt.QPushButton()
    button.connect("clicked()", lambda: 1 / 0)
    button.click()
    assert [type(message) for message in host.get_messages()] == [ZeroDivisionError]
    host.clear_messages()
