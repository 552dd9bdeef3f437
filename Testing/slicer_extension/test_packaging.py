"""The extension as CMake lays it out. CMake is real; Slicer's macro is replaced by one that only copies."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from digests import hash_file
from shared_data import DATA, REPOSITORY, needs_data
from slicer_host.panel_driver import ENTRY
from VertebraFractureLib import sample_data

MODULES = ("VertebraFracture", "VertebraFractureTrain")
UNINSTALLED_MODULES = ("matplotlib", "tqdm", "sklearn", "highdicom", "pandas", "skimage")
SLICER_CONFIG = """
foreach(name USE_FILE EXTENSION_GENERATE_CONFIG EXTENSION_CPACK)
  set(Slicer_${name} ${CMAKE_CURRENT_LIST_DIR}/empty.cmake)
endforeach()
macro(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MY "WITH_GENERIC_TESTS" "NAME" "SCRIPTS;RESOURCES" ${ARGN})
  foreach(file ${MY_SCRIPTS} ${MY_RESOURCES})
    configure_file(${file} ${CMAKE_BINARY_DIR}/qt-scripted-modules/${file} COPYONLY)
  endforeach()
endmacro()
"""
RUN_INSTALLED = """
import sys
from pathlib import Path

from slicer_host import host

directory, slicer = Path(sys.argv[1]), host.get_host()
sys.path.insert(0, str(directory))
before = set(sys.modules)
for entry in directory.glob("*.py"):
    slicer.discover_module(entry)
allowed_modules = {"VertebraFractureLib", "VertebraFractureTrainLib", "vertebra_fracture", *sys.stdlib_module_names}
assert {name.split(".")[0] for name in set(sys.modules) - before} <= allowed_modules, set(sys.modules) - before

from slicer_host.panel_driver import PanelDriver, add_phantom

driver = PanelDriver(slicer, directory / "VertebraFracture.py")
driver.run_analysis(add_phantom())
assert driver.summary.startswith("Vertebral fracture at L1"), driver.status
assert "torch" not in sys.modules and "matplotlib" not in sys.modules and "nibabel" not in sys.modules
slicer.open_module(directory / "VertebraFractureTrain.py")
driver.widget.cleanup()
assert not slicer.get_messages(), slicer.get_messages()
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    if not shutil.which("cmake"):
        pytest.skip("CMake is not installed")
    root = tmp_path_factory.mktemp("extension") / "with spaces é"
    root.mkdir()
    (root / "SlicerConfig.cmake").write_text(SLICER_CONFIG)
    (root / "empty.cmake").touch()
    subprocess.run(["cmake", "-S", REPOSITORY, "-B", root / "build", f"-DSlicer_DIR={root}"], check=True)
    return root / "build" / "qt-scripted-modules"


def list_files(directory):
    paths = (path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
    return {path for path in paths if not re.search(r"__pycache__|egg-info|CMakeLists|(^|/)\.", path)}


def test_the_package_holds_every_file_of_both_modules(installed):
    first, second = (list_files(REPOSITORY / module) for module in MODULES)
    assert not first & second  # they are installed into one directory
    assert list_files(installed) == first | second
    assert {path.stem for path in installed.glob("*.py")} == set(MODULES)  # Slicer takes each for a module
    required_files = {
        "vertebra_fracture/models/default.safetensors",
        "vertebra_fracture/anatomy/levels.safetensors",
        *(f"Resources/Icons/{module}.png" for module in MODULES),
    }
    assert required_files <= list_files(installed)


def test_both_modules_start_light_and_run_from_the_package(installed, tmp_path):
    # In every process, the worker included, our packages can come only from the installed directory.
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        f"sys.path[:] = [path for path in sys.path if not path.startswith({str(REPOSITORY / MODULES[0])!r})]\n"
        "sys.meta_path[:] = [finder for finder in sys.meta_path if 'Editable' not in str(finder)]\n"
        f"if sys.orig_argv[1] == '-m': sys.modules.update(dict.fromkeys({UNINSTALLED_MODULES}))\n"  # in the worker
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(REPOSITORY / "Testing")])}

    def run(*arguments):
        return subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    if "site-packages" not in sys.modules["vertebra_fracture"].__file__:
        assert "ModuleNotFoundError" in run("-c", "import vertebra_fracture").stderr
    panel = run("-c", RUN_INSTALLED, installed)
    assert panel.returncode == 0, panel.stderr
    headless = run(installed / "VertebraFractureTrain.py", "evaluate", "missing", "--output", "out")
    assert headless.returncode == 2 and "missing" in headless.stderr, headless.stderr


def test_the_index_entry_agrees_with_cmake():
    entry = json.loads((REPOSITORY / "Resources" / "VertebraFracture.json").read_text())
    settings = dict(re.findall(r'set\(EXTENSION_(\w+) "(.*)"\)', (REPOSITORY / "CMakeLists.txt").read_text()))
    assert (entry["category"], entry["build_dependencies"]) == (settings["CATEGORY"], settings["DEPENDS"].split())


@needs_data
def test_the_sample_is_registered_at_start_up_with_the_real_checksum(host, monkeypatch):
    registered = []

    def register(category, sampleName, uris, fileNames, nodeNames, downloader, thumbnail, fileType, *, checksums):
        registered.append((uris.rsplit("/")[-1], fileNames, Path(thumbnail).is_file(), checksums))

    logic = SimpleNamespace(registerCustomSampleDataSource=register)
    monkeypatch.setitem(sys.modules, "SampleData", SimpleNamespace(SampleDataLogic=logic))
    host.discover_module(ENTRY)
    host.application.startupCompleted.emit()
    file = DATA / "train" / "verse" / f"{sample_data.NAME}.nii.gz"
    assert registered[-1] == (file.name, file.name, True, f"SHA256:{hash_file(file)}")
