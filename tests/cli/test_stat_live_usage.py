"""What `stat live` refuses before it watches anything. The rest is in tests/lab."""
import pytest

from support.tool import kvmscope


@pytest.mark.parametrize("words, status, message", [
    ("--event nothing", 2, "there is no --event 'nothing'"),
    ("-k nothing", 2, "no sort key 'nothing'"),
    ("--by nothing", 2, "'nothing' is not one of"),
    ("--event mmio --by cause", 2, "--by cause works only with --event vmexit"),
    ("--display 0", 2, "at least 0.01 seconds"),
    ("-m 0", 2, "not a number of pages"),
    ("--max-rows 99999999", 2, "at most"),
    ("-p 2147483647", 1, "there is no process"),
    ("--by guest-sym --guestkallsyms /dev/null", 1, "/dev/null"),
])
def test_wrong_usage(words, status, message):
    assert message in kvmscope("stat", "live", *words.split(), status=status).stderr
