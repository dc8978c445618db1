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
