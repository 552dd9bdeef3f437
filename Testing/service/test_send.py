"""`send`, and the functions behind Slicer's button."""

import shutil
from dataclasses import replace

import pytest
from pydicom.uid import SegmentationStorage

import vertebra_fracture
from dicom_nodes import HOST, StoreScp, find_free_port, list_validation_errors
from screened_phantoms import screen_files
from vertebra_fracture import cli, service
from vertebra_fracture.cohort import BatchOptions, Reader, StudyStore
from vertebra_fracture.core import DeliveryError, Signature
from vertebra_fracture.inputs import StudyFiles
from vertebra_fracture.outputs import read_results


@pytest.fixture(scope="module")
def screened_cohort(tmp_path_factory, fractured_study):
    directory, seg_path = tmp_path_factory.mktemp("cohort"), fractured_study[1][0]
    screen_files(directory, [StudyFiles("study", "P1", seg_path, seg_path.parent)], BatchOptions(dicom=True))
    return directory


@pytest.fixture
def cohort(tmp_path, screened_cohort):
    return shutil.copytree(screened_cohort, tmp_path / "results")


def run_send(path, destination, *options):
    return cli.main(["send", str(path), "--to", destination, *options])


def sign_study(cohort, reader, grade):
    store = StudyStore(cohort)
    findings = [finding.with_review(grade=grade * finding.is_fracture) for finding in read_results(cohort / "study")]
    store.readings.record_decisions(reader, store.studies[0], findings, sign=True)


def test_a_repeated_send_makes_no_duplicates(cohort, orthanc, fractured_study, capsys):
    assert run_send(cohort, orthanc.dicomweb_url) == 0
    expected = orthanc.list_series(fractured_study[0])
    assert [(modality, len(ids)) for modality, ids in expected] == [("DOC", 1), ("OT", 2), ("SEG", 1), ("SR", 1)]
    assert run_send(cohort / "study", orthanc.dicomweb_url) == 0
    assert run_send(cohort, orthanc.dicomweb_url, "--force") == 0
    assert run_send(cohort, orthanc.destination) == 0
    outcomes = [line.partition(": ")[2] for line in capsys.readouterr().out.splitlines()]
    assert outcomes == ["sent 5 instances", "already sent", "sent 5 instances", "sent 5 instances"]
    assert orthanc.list_series(fractured_study[0]) == expected


def test_a_signed_study_is_sent_as_verified_unless_it_is_disputed(cohort, archive, capsys):
    assert run_send(cohort, archive.destination, "--signed-only") == 0 and not archive.read_instances()
    sign_study(cohort, Reader("First"), 2)
    for _ in range(2):
        assert run_send(cohort, archive.destination, "--signed-only") == 0
    instances = archive.read_instances()
    [report] = [instance for instance in instances if instance.Modality == "SR"]
    assert len(instances) == 5 and report.VerificationFlag == "VERIFIED"
    assert report.VerifyingObserverSequence[0].VerifyingObserverName == "First"
    assert [list_validation_errors(path) for path in archive.directory.iterdir()] == [[]] * 5

    sign_study(cohort, Reader("Second"), 3)
    assert run_send(cohort, archive.destination) == 2
    assert "readers disagree" in capsys.readouterr().err and len(archive.read_instances()) == 5


def test_equal_findings_have_equal_uids(tmp_path, archive, fractured_study):
    seg_path = fractured_study[1][0]
    study = vertebra_fracture.analyze(seg_path, seg_path.parent)
    signed = replace(study, signature=Signature("First", "2024-03-04T10:00:00+00:00"))
    counts = [service.send_study(item, study.series, tmp_path, archive.destination) for item in (study, study, signed)]
    assert counts == [5, 0, 4]  # the SEG is unchanged by a signature


def test_a_refused_sop_class_does_not_block_the_others(tmp_path, cohort):
    profile = tmp_path / "profile.cfg"
    profile.write_text(
        "[[TransferSyntaxes]]\n[Syntaxes]\nTransferSyntax1 = LittleEndianImplicit\n"
        f"[[PresentationContexts]]\n[Contexts]\nPresentationContext1 = {SegmentationStorage}\\Syntaxes\n"
        "[[Profiles]]\n[Default]\nPresentationContexts = Contexts\n"
    )
    paths = sorted((cohort / "study").glob("*.dcm"))
    with StoreScp(tmp_path / "archive", "--config-file", profile, "Default") as archive:
        for _ in range(2):
            with pytest.raises(DeliveryError, match=r"refused .*Encapsulated PDF Storage \(SOP class not supported"):
                service.send_instances(paths, archive.destination, tmp_path)
    assert [instance.Modality for instance in archive.read_instances()] == ["SEG"]


def test_a_failure_names_its_cause_and_records_nothing(tmp_path, cohort, orthanc, capsys):
    closed_port = find_free_port()
    for path, destination, status, message in (
        (cohort, f"PACS@{HOST}:{closed_port}", 1, "cannot reach"),
        (cohort, f"http://{HOST}:{closed_port}/dicom-web", 1, "cannot reach"),
        (cohort, f"{orthanc.url}/absent", 1, "HTTP status 404"),
        (tmp_path, orthanc.destination, 2, "neither a cohort nor"),
    ):
        assert run_send(path, destination) == status
        assert message in capsys.readouterr().err
    assert not (cohort / "study/sent.json").exists()
