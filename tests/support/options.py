"""The options of each command, as its help prints them from the option tables."""
import functools
import re
from dataclasses import dataclass

from support.tool import kvmscope

NO_OP_HEADING = "No-ops, accepted"


@dataclass(frozen=True)
class Option:
    name: str  # the long spelling, if it has one
    value: str  # what the help calls its value; empty if it needs none
    is_no_op: bool


def commands():
    return re.findall(r"^  (\w[\w-]*(?: \w+)?)  +\w", kvmscope("--help").stdout, re.M)


@functools.cache
def options_of(command):
    """All but --help. A unit test shows that the help hides nothing but other spellings."""
    text = kvmscope(*command.split(), "--help").stdout.partition("\nUsage: ")[2]
    found = [Option(name, value, section.startswith(NO_OP_HEADING))
             for section in text.split("\n\n") for name, value in re.findall(
                 r"^  (?:-\w, |    )?(--?[\w-]+)(?: (?!\[PORT|\[HOW)(\S+))?", section, re.M)]
    return {option.name: option for option in found if option.name != "--help"}
