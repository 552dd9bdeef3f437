"""The `serve` command as a process, between real peers."""

import pydicom
from pydicom.uid import EncapsulatedPDFStorage

from dicom_nodes import Node, StoreScp, list_validation_errors, run_program, store_files, wait_until, write_ct
from shared_data import DATA, needs_data
from vertebra_fracture.cohort import StudyStore, open_cohort
from vertebra_fracture.inputs import read_ct
from vertebra_fracture.outputs import read_results, wording

RESULT_MODALITIES = ["DOC", "OT", "SEG", "SR"]


@needs_data
def test_a_real_ct_from_orthanc_returns_as_valid_results_in_the_same_study(tmp_path, orthanc):
    slices, paths = write_ct(read_ct(DATA / "formats/totalsegmentator-example/example_ct.nii.gz"), tmp_path / "ct")
    uid = slices[0].StudyInstanceUID
    with Node(
        tmp_path / "results", "--idle-timeout", 2, "--segmenter", "builtin", "--send", orthanc.destination
    ) as node:
        orthanc.forward_files(paths, node.port)
        wait_until(lambda: ": sent " in node.log or "ERROR" in node.log)
        assert node.stop() == 0
    assert orthanc.list_modalities(uid) == ["CT", *RESULT_MODALITIES], node.log
    study = read_results(tmp_path / "results" / open_cohort(tmp_path / "results").studies[0].name)
    assert study.segmenter == "builtin" and study.assessed

    for _, instance_ids in orthanc.list_series(uid)[1:]:
        for instance_id in instance_ids:
            (path := tmp_path / "instance.dcm").write_bytes(
                orthanc.request("GET", f"/instances/{instance_id}/file").content
            )
            assert list_validation_errors(path) == []
            instance = pydicom.dcmread(path)
            assert instance.PatientName == slices[0].PatientName and "research" in instance.SeriesDescription
            if instance.SOPClassUID == EncapsulatedPDFStorage:
                (tmp_path / "report.pdf").write_bytes(instance.EncapsulatedDocument)
    pages = run_program("pdftotext", tmp_path / "report.pdf", "-").stdout.split("\f")[:-1]
    assert pages and all(wording.RESEARCH_ONLY in page and slices[0].PatientID in page for page in pages)
    assert "ller" not in node.log and slices[0].PatientID not in node.log


def test_kills_and_an_outage_lose_and_duplicate_nothing(tmp_path, fractured_study):
    archive = StoreScp(tmp_path / "archive")
    with Node(tmp_path / "results", "--idle-timeout", 2, "--send", archive.destination) as node:
        assert store_files(node.port, fractured_study[1]).returncode == 0
        node.kill()  # the study is accepted, and not analysed
        node.start()
        wait_until(lambda: "next attempt in 2 s" in node.log)
        node.kill()  # the results are pending
        with archive:
            node.start()
            wait_until(lambda: ": sent " in node.log)
            wait_until(lambda: not list((tmp_path / "results/.service/outbox").glob("*/*")))
    assert [entry.category for entry in StudyStore(tmp_path / "results").studies] == ["fracture"]
    instances = archive.read_instances()
    assert sorted(instance.Modality for instance in instances) == ["DOC", "OT", "OT", "SEG", "SR"]
    assert {instance.StudyInstanceUID for instance in instances} == {fractured_study[0]}
