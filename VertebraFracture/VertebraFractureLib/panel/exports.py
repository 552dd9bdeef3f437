"""The export buttons."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import qt
import slicer

from vertebra_fracture import service
from vertebra_fracture.core import InputError, Steps
from vertebra_fracture.outputs import wording

from .. import install
from ..logic import Logic, get_pseudonym_key_path
from ..scene.identity import format_patient_caption
from ..scene.input_nodes import get_dicom_instance_uids
from ..scene.result import SceneResult
from ..state.blinding import is_blinded
from .controls import create_button, create_row

# Runs the task, if any, and shows the status text it returns.
TaskLauncher = Callable[[Callable[[], Steps[str] | None]], None]
_DESTINATION_SETTING = "VertebraFracture/Destination"  # QSettings key


class ExportsBox:
    """Each button asks for a destination, and then the worker process writes the files."""

    def __init__(self, logic: Logic, launch_task: TaskLauncher, set_status: Callable[[str], None]) -> None:
        self._logic, self._set_status = logic, set_status
        self._result: SceneResult
        self._directory = Path.home()
        self.series_files: Sequence[Path] = ()  # of a worklist's CT, which is not in Slicer's DICOM database
        self.report = create_button(
            "Report…", "Save a printable report, and open it.", lambda: launch_task(self._prepare_report_export)
        )
        self.copy = create_button(
            "Copy findings", "Copy the findings as text.", lambda: launch_task(self._copy_findings)
        )
        self.dicom = create_button(
            "DICOM…",
            "Save DICOM SR and SEG. The CT must come from the DICOM module.",
            lambda: launch_task(self._prepare_dicom_export),
        )
        self.send = create_button(
            "Send",
            "Send the signed study to the destination under Advanced.",
            lambda: launch_task(self._prepare_sending),
        )
        self.destination = qt.QLineEdit(qt.QSettings().value(_DESTINATION_SETTING, ""))  # in the Advanced section
        self.destination.placeholderText = "AE@HOST:PORT, or a DICOMweb URL"
        self.destination.toolTip = "The PACS that Send sends to. Slicer remembers it."
        self.training = create_button(
            "For training…",
            "Add the mask and your grades to a directory of studies.",
            lambda: launch_task(self._prepare_training_export),
        )
        self.with_ct = qt.QCheckBox("Export the CT too")  # the panel adds it to the Advanced section
        self.with_ct.toolTip = "A segmenter learns from it. It has no header, but may show the patient's face."
        self.anonymous = qt.QCheckBox("Leave out who and when")  # also in the Advanced section
        self.anonymous.toolTip = (
            "No name, patient ID, age, sex, date, note or signature in the report and in the copied findings."
        )
        self.widget = create_row(self.report, self.copy, self.dicom, self.send, self.training)

    def update_from_result(self, result: SceneResult) -> None:
        self._result = result
        self.widget.enabled, self.widget.visible = not result.stale, not is_blinded(result.study)
        self.dicom.enabled = bool(self.series_files or get_dicom_instance_uids(result.ct))
        self.send.visible = self.dicom.enabled and bool(result.study.signature)

    def _copy_findings(self) -> None:
        study, caption = self._result.study, format_patient_caption(self._result)
        if self.anonymous.checked:
            qt.QApplication.clipboard().setText(wording.format_findings(study.anonymous()))
        else:
            qt.QApplication.clipboard().setText(wording.format_findings(study, caption))
        self._set_status(f"Copied the findings of {caption}.")

    def _prepare_report_export(self) -> Steps[str] | None:
        name = "" if self.anonymous.checked else re.sub(r"[^\w .-]", "_", self._result.name)
        default_path = self._directory / f"{name} report.html".strip()
        selected_path = qt.QFileDialog.getSaveFileName(
            self.widget, "Save the report", str(default_path), "Web page (*.html)"
        )
        if not selected_path or not install.ensure_modules(install.REPORT_MODULES):
            return None
        path = Path(selected_path)
        if path.suffix.lower() not in (".html", ".htm"):  # file dialogs on Linux do not append the suffix
            path = path.with_name(f"{path.name}.html")
            if path.exists() and not slicer.util.confirmOkCancelDisplay(f"Replace {path.name}?"):
                return None
        self._directory = path.parent
        return self._run_export(
            self._logic.write_report(self._result, path, self.anonymous.checked), "the report as", open_in_browser=True
        )

    def _prepare_dicom_export(self) -> Steps[str] | None:
        if not self._choose_directory("Directory for DICOM SR and SEG") or not install.ensure_modules(
            install.DICOM_MODULES
        ):
            return None
        export_task = self._logic.write_dicom(self._result, self._directory, self.series_files)
        return self._run_export(export_task, "DICOM SR and SEG in")

    def _prepare_sending(self) -> Steps[str] | None:
        if not (destination := self.destination.text.strip()):
            raise InputError("type the destination under Advanced, at Send to")
        service.parse_destination(destination)
        qt.QSettings().setValue(_DESTINATION_SETTING, destination)
        return self._run_sending(destination) if install.ensure_modules(install.SEND_MODULES) else None

    def _run_sending(self, destination: str) -> Steps[str]:
        instance_count = yield from self._logic.send_study(self._result, destination, self.series_files)
        return f"Sent {instance_count} DICOM instances to {destination}."

    def _prepare_training_export(self) -> Steps[str] | None:
        if not self._choose_directory("Directory of reviewed studies") or not install.ensure_modules(
            install.FILE_IO_MODULES
        ):
            return None
        return self._run_training_export(
            self._logic.export_reviewed(self._result, self._directory, self.with_ct.checked)
        )

    def _run_training_export(self, export_task: Steps[Path]) -> Steps[str]:
        status = yield from self._run_export(export_task, "the mask and your grades in")
        return f"{status}, under pseudonyms. Their key stays in {get_pseudonym_key_path()}"

    def _choose_directory(self, title: str) -> bool:
        if selected_path := qt.QFileDialog.getExistingDirectory(self.widget, title, str(self._directory)):
            self._directory = Path(selected_path)
        return bool(selected_path)

    def _run_export(self, export_task: Steps[Path], description: str, open_in_browser: bool = False) -> Steps[str]:
        path = yield from export_task
        if open_in_browser:
            qt.QDesktopServices.openUrl(qt.QUrl.fromLocalFile(str(path)))
        return f"Saved {description} {path}"
