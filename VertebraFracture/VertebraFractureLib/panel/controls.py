"""Factory functions that configure the panel's widgets consistently."""

from collections.abc import Callable, Sequence
from typing import Any

import ctk
import qt
import slicer

Widget = Any  # PythonQt has no type stubs
RED, AMBER, BLUE = "d63027", "e69f00", "5994c7"
_CHECKED_COLOR = "2f78b8"
_SPACING_PX = 4


def create_label(bold: bool = False) -> Widget:
    """Create a word-wrapping label in plain text format, so that names from user files are not parsed as HTML."""
    widget = qt.QLabel()
    widget.setTextFormat(qt.Qt.PlainText)
    widget.setTextInteractionFlags(qt.Qt.TextSelectableByMouse)
    widget.wordWrap = True
    font = qt.QFont()
    font.setBold(bold)
    widget.font = font
    return widget


def set_label_text(widget: Widget, text: str) -> None:
    """Set the label's text, and hide the label if `text` is empty."""
    widget.text = text
    widget.visible = bool(text)


def set_background_color(widget: Widget, color: str | None) -> None:
    """Set a translucent background (`color` is RRGGBB), or clear it if `color` is None.

    Uses a palette, because with a style sheet the text color would not follow the theme.
    """
    palette = qt.QPalette()
    if color:
        palette.setColor(qt.QPalette.Window, qt.QColor(f"#48{color}"))
    widget.palette = palette
    widget.autoFillBackground = bool(color)
    widget.margin = 5 if color else 0


def create_button(text: str, tool_tip: str, on_clicked: Callable[[], None]) -> Widget:
    """Create a push button."""
    return _configure_button(qt.QPushButton(), text, tool_tip, on_clicked)


def create_tool_button(text: str, tool_tip: str, on_clicked: Callable[[], None]) -> Widget:
    """Create a compact button."""
    return _configure_button(qt.QToolButton(), text, tool_tip, on_clicked)


def make_checkable(button: Widget) -> None:
    """Make `button` checkable, and blue while it is checked. The dark theme draws both states nearly alike."""

    def set_color(is_checked: bool) -> None:
        palette = qt.QPalette()
        if is_checked:
            palette.setColor(qt.QPalette.Button, qt.QColor(f"#{_CHECKED_COLOR}"))
            palette.setColor(qt.QPalette.ButtonText, qt.QColor("white"))
        button.palette = palette

    button.checkable = True
    button.connect("toggled(bool)", set_color)


def _configure_button(widget: Widget, text: str, tool_tip: str, on_clicked: Callable[[], None]) -> Widget:
    widget.text = text
    widget.toolTip = tool_tip
    widget.minimumWidth = widget.fontMetrics().size(0, text).width() + 12  # the default would widen the panel
    widget.connect("clicked()", on_clicked)
    return widget


def create_combo_box(texts: Sequence[str], tool_tip: str) -> Widget:
    """Create a combo box with the items `texts`."""
    widget = qt.QComboBox()
    widget.addItems(list(texts))
    widget.toolTip = tool_tip
    return widget


def create_node_selector(node_types: list[str], tool_tip: str, none_text: str | None) -> Widget:
    """Create a node combo box, with a "none" item labeled `none_text` unless that is None.

    The caller sets the scene after adding its filters.
    """
    widget = slicer.qMRMLNodeComboBox()
    widget.nodeTypes = node_types
    widget.showChildNodeTypes = False
    widget.addEnabled = widget.removeEnabled = False
    widget.noneEnabled = none_text is not None
    widget.noneDisplay = none_text or ""
    widget.toolTip = tool_tip
    return widget


def create_section(title: str, collapsed: bool) -> Widget:
    """Create a collapsible section."""
    widget = ctk.ctkCollapsibleButton()
    widget.text = title
    widget.collapsed = collapsed
    widget.collapsedHeight = 0
    return widget


def create_row(*widgets: Widget | None) -> Widget:
    """Lay out `widgets` horizontally. None adds a stretch."""
    return _create_container(qt.QHBoxLayout, widgets)


def create_column(*widgets: Widget | None, stretch_widget: Widget | None = None) -> Widget:
    """Lay out `widgets` vertically. `stretch_widget` takes the remaining height, up to its maximum."""
    container = _create_container(qt.QVBoxLayout, widgets)
    if stretch_widget is not None:
        container.layout().setStretchFactor(stretch_widget, 1000)
    return container


def create_form(rows: dict[str, Widget], parent: Widget | None = None) -> Widget:
    """Lay out labeled rows in `parent`, or in a new widget without margins."""
    widget = qt.QWidget() if parent is None else parent
    layout = qt.QFormLayout(widget)
    if parent is None:
        layout.setContentsMargins(0, 0, 0, 0)
    layout.setVerticalSpacing(_SPACING_PX)
    for caption, field in rows.items():
        layout.addRow(caption, field)
    return widget


def _create_container(layout_class: Any, widgets: Sequence[Widget | None]) -> Widget:
    container = qt.QWidget()
    layout = layout_class(container)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(_SPACING_PX)
    for widget in widgets:
        if widget is None:
            layout.addStretch(1)
        else:
            layout.addWidget(widget)
    return container


def add_shortcut(owner: Widget, key: str, action: Callable[[], None]) -> Widget:
    """Add a window-wide keyboard shortcut that is active while `owner` is visible."""
    shortcut = qt.QShortcut(owner)
    shortcut.setKey(qt.QKeySequence(key))
    shortcut.connect("activated()", action)
    return shortcut


def create_debounce_timer(interval_ms: int, action: Callable[[], None]) -> Widget:
    """Create a single-shot timer, which calls `action` once after repeated starts."""
    timer = qt.QTimer()
    timer.setSingleShot(True)
    timer.interval = interval_ms
    timer.connect("timeout()", action)
    return timer
