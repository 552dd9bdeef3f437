"""Real DICOM peers on loopback (Orthanc, DCMTK and `vertebra-fracture serve`), and synthetic studies for them."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import requests
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from input_files import write_series
from vertebra_fracture.inputs import CONVENTIONS, make_synthetic_ct, make_synthetic_spine

HOST = "127.0.0.1"
LEVELS = ("T12", "L1", "L2", "L3")
PATIENT_NAME = "Müller^Jürgen"
DICOMWEB_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
# pynetdicom installs programs of the same names as DCMTK's.
PROGRAMS = {
    name: shutil.which(name, path="/usr/bin:/usr/sbin:/usr/local/bin")
    for name in ("Orthanc", "storescu", "storescp", "echoscu", "dciodvfy", "pdftotext", "openssl")
}
MISSING_PROGRAMS = [name for name, path in PROGRAMS.items() if not path] + ["orthanc-dicomweb"] * (
    not DICOMWEB_PLUGIN.exists()
)
DCMTK_ENVIRONMENT = {"TCP_NODELAY": "1"}


def wait_until(condition, timeout_s=280, interval_s=0.1):
    """Return the first true value of `condition`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition is still false after {timeout_s} s"
        time.sleep(interval_s)
    return value


def find_free_port():
    with socket.create_server((HOST, 0)) as server:
        return server.getsockname()[1]


def run_program(name, *arguments):
    command = [PROGRAMS[name], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", env=DCMTK_ENVIRONMENT, timeout=120)


def store_files(port, paths, *options):
    """Send files with storescu, and return the finished process."""
    return run_program("storescu", "-aec", "VERTEBRA", "--required", *options, HOST, port, *paths)


def list_validation_errors(path):
    result = run_program("dciodvfy", path)
    assert result.stderr, "dciodvfy printed nothing"
    return [line for line in result.stderr.splitlines() if line.startswith("Error")]


class Server:
    """A child process that can be stopped and started again. As a context manager it runs during the block."""

    environment = None

    def __init__(self, command, log_path):
        self.command, self.log_path, self.process = list(map(str, command)), log_path, None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def start(self):
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=self.environment)
        wait_until(lambda: self.process.poll() is not None or self.is_ready())
        assert self.process.poll() is None, self.log

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Node(Server):
    """`vertebra-fracture serve`."""

    def __init__(self, output_directory, *options):
        self.port, self._start_count = find_free_port(), 0
        command = [sys.executable, "-m", "vertebra_fracture", "serve", "--output", output_directory]
        options = ["--port", self.port, "--min-free-mb", 100, *options]
        super().__init__([*command, *options], output_directory.with_suffix(".log"))

    def start(self):
        self._start_count += 1
        super().start()

    def is_ready(self):
        return self.log.count("listening as") == self._start_count


class StoreScp(Server):
    """DCMTK's storescp. It writes a new file for each transfer, so a duplicate is visible."""

    environment = DCMTK_ENVIRONMENT

    def __init__(self, directory, *options):
        directory.mkdir()
        self.directory, self.port = directory, find_free_port()
        self.destination = f"ARCHIVE@{HOST}:{self.port}"
        command = [PROGRAMS["storescp"], "--unique-filenames", "-od", directory, *options, self.port]
        super().__init__(command, directory.with_suffix(".log"))

    def is_ready(self):
        with suppress(OSError), socket.create_connection((HOST, self.port)):
            return True
        return False

    def read_instances(self):
        return [pydicom.dcmread(path) for path in self.directory.iterdir()]


class Orthanc(Server):
    """Orthanc with its DICOMweb plug-in. It accepts only callers on loopback."""

    environment = DCMTK_ENVIRONMENT

    def __init__(self, directory):
        directory.mkdir()
        http_port, self.port = find_free_port(), find_free_port()
        self.url = f"http://{HOST}:{http_port}"
        self.destination, self.dicomweb_url = f"ORTHANC@{HOST}:{self.port}", f"{self.url}/dicom-web"
        configuration = {
            "StorageDirectory": str(directory), "IndexDirectory": str(directory), "Plugins": [str(DICOMWEB_PLUGIN)],
            "HttpPort": http_port, "DicomPort": self.port, "RemoteAccessAllowed": False, "SyncStorageArea": False,
            "DicomAlwaysAllowStore": False, "DicomAlwaysAllowEcho": False, "DicomCheckModalityHost": True,
            "DicomModalities": {"caller": ["VERTEBRA", HOST, self.port]}, "DefaultEncoding": "Utf8",
        }  # fmt: skip
        (directory / "orthanc.json").write_text(json.dumps(configuration))
        super().__init__([PROGRAMS["Orthanc"], directory / "orthanc.json"], directory.with_suffix(".log"))

    def is_ready(self):
        with suppress(requests.ConnectionError):
            return self.request("GET", "/system").ok
        return False

    def request(self, method, path, **arguments):
        with requests.Session() as session:
            session.trust_env = False  # no proxy
            response = session.request(method, self.url + path, **arguments)
        response.raise_for_status()
        return response

    def list_series(self, study_uid):
        """Return the sorted (modality, instance IDs) of each series of a study."""
        query = {"Level": "Series", "Expand": True, "Query": {"StudyInstanceUID": study_uid}}
        all_series = self.request("POST", "/tools/find", json=query).json()
        return sorted((series["MainDicomTags"]["Modality"], series["Instances"]) for series in all_series)

    def list_modalities(self, study_uid):
        return [modality for modality, _ in self.list_series(study_uid)]

    def forward_files(self, paths, port):
        """Upload files, and have Orthanc send them to the node on `port`."""
        ids = [self.request("POST", "/instances", data=path.read_bytes()).json()["ID"] for path in paths]
        self.request("PUT", "/modalities/vertebra", json=["VERTEBRA", HOST, port])
        self.request("POST", "/modalities/vertebra/store", json=ids)


def write_ct(ct, directory, **tags):
    """Write a series with a patient's name. Return its datasets and paths."""
    defaults = {
        "SpecificCharacterSet": "ISO_IR 100", "PatientName": PATIENT_NAME, "PatientID": generate_uid()[-10:],
        "StudyDate": "20240302", "StudyTime": "101500", "PatientSex": "F", "PatientAge": "071Y", "KVP": 120,
    }  # fmt: skip
    return write_series(ct, directory, **defaults | tags)


def write_study(directory, fractures=None, levels=LEVELS, spacing_mm=2.0, **tags):
    """Write a synthetic CT and another program's SEG. Return the StudyInstanceUID and the paths, the SEG's first."""
    spine = make_synthetic_spine(levels, fractures, spacing_mm)
    slices, paths = write_ct(make_synthetic_ct(spine), directory, **tags)
    numbers = {level: number for number, level in CONVENTIONS["verse"].items()}
    planes = np.stack([numbers[level] == spine.voxels.T for level in levels], axis=-1)
    segments = [
        highdicom.seg.SegmentDescription(number, level, codes.SCT.AnatomicalStructure, codes.SCT.Vertebra, "MANUAL")
        for number, level in enumerate(levels, 1)
    ]
    seg = highdicom.seg.Segmentation(
        slices, planes, "BINARY", segments, generate_uid(), 2, generate_uid(), 1, "Other", "Other", "1", "1"
    )
    seg.SpecificCharacterSet = "ISO_IR 100"
    seg.save_as(directory / "seg.dcm")
    return slices[0].StudyInstanceUID, [directory / "seg.dcm", *paths]


def copy_instance(source, target, **tags):
    """Write a copy of a DICOM file with a new SOPInstanceUID and these attributes."""
    dataset = pydicom.dcmread(source)
    with pydicom.config.disable_value_validation():
        dataset.update({"SOPInstanceUID": generate_uid()} | tags)
        dataset.save_as(target, enforce_file_format=True)
    return target
