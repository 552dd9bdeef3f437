"""What the node accepts, refuses and skips."""

import shutil
from unittest import mock

import pytest
from pydicom.uid import MRImageStorage, generate_uid

from dicom_nodes import HOST, copy_instance, find_free_port, run_program, store_files, wait_until
from vertebra_fracture import cli
from vertebra_fracture.cohort import BatchOptions, open_cohort
from vertebra_fracture.core import InputError, UnreachableDestinationError
from vertebra_fracture.service import Caller, NodeOptions, TlsFiles, run_node, send_instances
from vertebra_fracture.service.intake import Intake


def list_stored_instances(tmp_path):
    return list((tmp_path / "results/.service").rglob("*.dcm"))


def send_echo(port, *options):
    return run_program("echoscu", "-aec", "VERTEBRA", *options, HOST, port)


def test_only_allowed_callers_are_accepted(start_node, caplog):
    with start_node(callers=(Caller("PACS", "localhost"), Caller("REMOTE", "127.0.0.2"))) as port:
        assert send_echo(port, "-aet", "PACS").returncode == 0
        for ae_title in ("OTHER", "REMOTE"):
            assert "Calling AE Title Not Recognized" in send_echo(port, "-aet", ae_title).stderr
        assert "Called AE Title Not Recognized" in send_echo(port, "-aet", "PACS", "-aec", "WRONG").stderr
    assert "rejected 'OTHER' at 127.0.0.1" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--allow", "PACS"], "is not AE@HOST"),
        (["--send", "PACS@localhost"], "is not AE@HOST:PORT"),
        (["--send", "http://user:secret@localhost/"], "must not contain credentials"),
        (["--idle-timeout", "nan"], "--idle-timeout must be"),
        (["--ae-title", "A" * 17], "1 to 16"),
        (["--port", "70000"], "--port must be"),
        (["--watch", "absent"], "is not a directory"),
        (["--tls-certificate", "absent.pem"], "cannot load the TLS files"),
    ],
)
def test_an_invalid_option_is_refused_before_anything_is_written(tmp_path, capsys, arguments, message):
    assert cli.main(["serve", "--output", str(tmp_path / "results"), *arguments]) == 2
    stderr = capsys.readouterr().err
    assert message in stderr and "secret" not in stderr and not (tmp_path / "results").exists()


def test_a_network_address_needs_allowed_callers(tmp_path):
    with pytest.raises(InputError, match="--allow"):
        NodeOptions(tmp_path, host="0.0.0.0").validate()
    NodeOptions(tmp_path, host="0.0.0.0", callers=(Caller("PACS", HOST),)).validate()


def test_a_directory_and_a_port_serve_one_node(tmp_path, start_node):
    with start_node() as port:
        with pytest.raises(InputError, match="another `serve`"):
            run_node(NodeOptions(tmp_path / "results", port=find_free_port()), BatchOptions(), mock.Mock())
        with pytest.raises(InputError, match="cannot listen"):
            run_node(NodeOptions(tmp_path / "other", port=port), BatchOptions(), mock.Mock())


def test_a_full_disk_is_refused_as_out_of_resources(tmp_path, start_node, fractured_study):
    path = fractured_study[1][1]
    with start_node(min_free_mb=2 * shutil.disk_usage(tmp_path).total / 1e6) as port:
        assert "OutOfResources" in store_files(port, [path], "-v").stderr
    with start_node(idle_timeout_s=60) as port:
        with mock.patch("os.fsync", side_effect=OSError(28, "No space left on device")):
            assert "OutOfResources" in store_files(port, [path], "-v").stderr
        assert not list_stored_instances(tmp_path) and not list((tmp_path / "results/.service/incoming").iterdir())
        assert store_files(port, [path]).returncode == 0
        assert len(list_stored_instances(tmp_path)) == 1


def test_an_instance_over_the_limit_is_refused_without_being_buffered(tmp_path, start_node, fractured_study):
    path = fractured_study[1][1]
    large = copy_instance(path, tmp_path / "large.dcm", PixelData=bytes(8_000_000))
    spy = mock.patch.object(Intake, "accept_instance", autospec=True, side_effect=Intake.accept_instance)
    with start_node(max_instance_mb=1, idle_timeout_s=60) as port, spy as accept_instance:
        assert "OutOfResources" in store_files(port, [large, path], "-v", "--no-halt").stderr
    assert 1e6 < accept_instance.call_args_list[0].args[1] < 1.5e6
    assert len(list_stored_instances(tmp_path)) == 1


def test_uids_become_neither_paths_nor_log_text(tmp_path, start_node, fractured_study, caplog):
    path = fractured_study[1][1]
    with start_node(idle_timeout_s=0) as port:
        unnamed = copy_instance(path, tmp_path / "unnamed.dcm", StudyInstanceUID="")
        assert "CannotUnderstand" in store_files(port, [unnamed], "-v").stderr
        assert (
            store_files(port, [copy_instance(path, tmp_path / "a.dcm", StudyInstanceUID="../../Smith")]).returncode == 0
        )
        wait_until(lambda: "study (invalid UID): skipped" in caplog.text)
    [stored] = list_stored_instances(tmp_path)
    assert stored.parents[2].name == "studies" and not list(tmp_path.rglob("*Smith*"))
    assert not any("Smith" in record.message for record in caplog.records if record.name.startswith("vertebra"))


def test_other_modalities_and_scouts_are_skipped_with_the_reason(tmp_path, start_node, fractured_study, caplog):
    path, uid = fractured_study[1][1], generate_uid()
    mr = copy_instance(path, tmp_path / "mr.dcm", Modality="MR", SOPClassUID=MRImageStorage, StudyInstanceUID=uid)
    scout = copy_instance(
        path, tmp_path / "scout.dcm", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], StudyInstanceUID=uid
    )
    with start_node() as port:
        assert store_files(port, [mr, scout]).returncode == 0
    assert f"study {uid}: skipped instances: their modality is MR, not CT" in caplog.text
    assert f"study {uid}: skipped instances: they are scouts" in caplog.text
    assert not list_stored_instances(tmp_path) and not open_cohort(tmp_path / "results").studies


def test_tls_authenticates_both_peers(tmp_path, start_node, fractured_study):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    assert run_program("openssl", *request.split(), "-out", certificate, "-keyout", key).returncode == 0
    tls, paths = TlsFiles(certificate, key, certificate), fractured_study[1][1:3]
    with start_node(tls=tls, idle_timeout_s=60) as port:
        assert send_echo(port).returncode != 0
        assert send_echo(port, "--anonymous-tls", "+cf", certificate).returncode != 0
        with pytest.raises(UnreachableDestinationError, match="untrusted certificate"):
            send_instances(paths, f"tls:VERTEBRA@{HOST}:{port}", tls=TlsFiles(certificate, key))
        assert not list_stored_instances(tmp_path)
        assert store_files(port, paths[:1], "+tls", key, certificate, "+cf", certificate).returncode == 0
        assert send_instances(paths[1:], f"tls:VERTEBRA@{HOST}:{port}", tls=tls) == 1
    assert len(list_stored_instances(tmp_path)) == 2
