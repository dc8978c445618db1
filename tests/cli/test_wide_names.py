"""Plain text keeps its columns in line, whichever characters a name holds."""
import pytest

from support.profiles import Profile
from support.tool import kvmscope

# Each name has a stand-in of ASCII that takes as many columns.
NAMES = pytest.mark.parametrize("name, stand_in", [
    ("\u6570\u636e\u5e93", "QQQQQQ"), ("a\U0001f680b", "aQQb"), ("re\u0301sume\u0301", "QQQQQQ"),
    ("\u304b\u3099z", "QQz"), ("gr\u00f6\u00dfe", "QQQQQ")])


def printed(folder, name, command, locale="C"):
    """The name is that of a task and of a function, each in a row beside a shorter one."""
    rec = Profile([name, "f"])
    rec.comm(1, 1, name)
    rec.comm(2, 2, "t")
    rec.hit(name, 2, pid=1).hit("f", pid=2)
    return kvmscope(*command, "--host", *rec.options(folder), env={"LC_ALL": locale}).stdout


@NAMES
@pytest.mark.parametrize("command", [("report", "--sort", "comm,sym,dso"), ("script",)])
def test_a_name_takes_the_room_of_its_columns(tmp_path, command, name, stand_in):
    expected = printed(tmp_path, stand_in, command)
    assert stand_in in expected
    for locale in "C", "C.UTF-8":
        assert printed(tmp_path, name, command, locale) == expected.replace(stand_in, name)


def test_a_task_s_name_that_ends_within_a_character_is_padded_as_it_is_shown(tmp_path):
    rec = Profile(["f"])
    rec.comm(1, 1, "\u6570\u636e".encode()[:-1])
    lines = kvmscope("script", "--host", "-F", "comm", *rec.hit("f").options(tmp_path)).stdout
    assert lines.rstrip() == "      \u6570\\xe6\\x8d"
