"""What `serve` refuses before it measures anything. The rest needs the lab."""
import socket

import pytest

from support.tool import kvmscope


@pytest.mark.parametrize("address", ["", ":9477", "65536", "web:80", "::1:80", "[::1]", "1.2.3:4"])
def test_an_address_is_never_guessed(address):
    assert "0.0.0.0:PORT" in kvmscope("serve", "--listen", address, status=2).stderr


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = kvmscope("serve", "--listen", port, status=1).stderr
    assert f"127.0.0.1:{port}: Address already in use; choose another" in said


def test_a_missing_guestmount_is_found_before_the_first_profile(tmp_path):
    assert "--guestmount" in kvmscope("serve", "--guestmount", tmp_path / "no", status=1).stderr


@pytest.mark.parametrize("options, said", [
    ("--trigger stall=1s", "need --keep"),
    ("--dump-dir dumps", "need --keep"),
    ("--max-size 1G", "need --keep"),
    ("--keep 10s", "give --dump-dir"),
    ("--keep 1s --trigger stall=2s --dump-dir dumps", "make --keep longer"),
])
def test_the_flight_recorder_s_options_go_together(tmp_path, options, said):
    assert said in kvmscope("serve", *options.split(), status=2, cwd=tmp_path).stderr
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("folder, said",
                         [("no/dumps", "No such file"), ("file", "Not a directory")])
def test_a_wrong_folder_is_found_before_the_first_dump(tmp_path, folder, said):
    (tmp_path / "file").touch()
    done = kvmscope("serve", "--listen", 0, "--keep", "1s", "--dump-dir", tmp_path / folder,
                    status=1)
    assert said in done.stderr and "another --dump-dir" in done.stderr
