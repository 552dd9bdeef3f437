"""Give the level table the height that the module panel can spare."""

import qt
import slicer

from .controls import Widget, create_debounce_timer
from .table import LevelTable


class PanelSpace:
    """Sizes the table so that `last_widget` ends at the panel's lower edge. What follows it is reached by scrolling."""

    def __init__(self, table: LevelTable, last_widget: Widget, footer: Widget) -> None:
        self._table, self._last_widget, self._footer = table, last_widget, footer
        self._status_bar: Widget | None = None  # set once it holds the footer
        self._is_claimed = self._is_help_hidden = False
        self._scroll_area: Widget | None = None
        self._timer = create_debounce_timer(0, self._fit_table)
        self._hidden_logo: Widget | None = None
        self._collapsed_probe: Widget | None = None

    def claim(self) -> None:
        """Hide Slicer's logo and collapse its Data Probe, which together take the height of eight rows.

        The footer moves to the status bar, where it cannot be scrolled out of view.
        """
        if not (window := slicer.util.mainWindow()):
            return
        if self._scroll_area is None:
            self._scroll_area = slicer.util.findChild(window, "ModulePanel").findChild(qt.QScrollArea)
            self._scroll_area.verticalScrollBar().connect("rangeChanged(int,int)", self.schedule_fit)
        if self._status_bar is None and not window.statusBar().isHidden():
            self._status_bar, self._footer.wordWrap = window.statusBar(), False
            self._status_bar.insertPermanentWidget(0, self._footer)
        self._is_claimed = self._footer.visible = True
        logo, probe = (window.findChild(qt.QWidget, name) for name in ("LogoLabel", "DataProbeCollapsibleWidget"))
        if logo and logo.visible:
            self._hidden_logo, logo.visible = logo, False
        if probe and not probe.collapsed:
            self._collapsed_probe, probe.collapsed = probe, True

    def release(self) -> None:
        """Undo `claim`."""
        if self._hidden_logo:
            self._hidden_logo.visible = True
        if self._collapsed_probe:
            self._collapsed_probe.collapsed = False
        if self._status_bar:
            self._footer.visible = False
        self._hidden_logo = self._collapsed_probe = None
        self._is_claimed = False
        self._set_help_hidden(False)

    def cleanup(self) -> None:
        """Stop fitting the table, which Qt is about to destroy."""
        self._scroll_area = None
        if self._status_bar:
            self._footer.deleteLater()

    def update_from_panel(self, is_reading: bool) -> None:
        """Refit the table. While a study or a worklist is open, it also gets the height of Slicer's help section."""
        self._set_help_hidden(self._is_claimed and is_reading)
        self.schedule_fit()

    def schedule_fit(self) -> None:
        """Size the table once the pending layout changes have taken effect."""
        self._timer.start()

    def _set_help_hidden(self, is_hidden: bool) -> None:
        if is_hidden != self._is_help_hidden:
            self._is_help_hidden = is_hidden
            slicer.util.setModuleHelpSectionVisible(not is_hidden)

    def _fit_table(self) -> None:
        table, area = self._table.widget, self._scroll_area
        if area and table.visible:
            bottom_px = self._last_widget.mapTo(area.widget(), qt.QPoint(0, self._last_widget.height)).y()
            self._table.set_available_height(table.height + area.viewport().height - bottom_px)
