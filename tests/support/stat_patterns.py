"""The lines of `perf stat`, as the scripts that parse them expect them."""
import re

TIME = r" *\d+\.\d{9}"
METRIC = r"(?:[\d.]+,[\w/ ]+|,)"
PLACES = {"-A": r"CPU\d+", "--per-socket": r"S\d+", "--per-die": r"S\d+-D\d+",
          "--per-core": r"S\d+-D\d+-C\d+", "--per-node": r"N\d+"}


def fields(event, count=r"\d+", unit="", before="", after=""):
    """A row of -x, that was counted all the time. `after` stands between event and run time."""
    return rf"{before}{count},{unit},{re.escape(event)},{after}\d+,100\.00,{METRIC}"


def columns(event, count=r"\d+", unit="", before="", after=""):
    """A row of text."""
    return rf"{before} +{count} {unit} *{re.escape(event)} +{after}(?:#[^(]*)?(?:\( \+-.*% \))?"


def assert_lines(text, patterns):
    """Each line that is not blank matches its pattern, and there are no others."""
    lines = [line for line in text.splitlines() if line.strip()]
    assert len(lines) == len(patterns), text
    for line, pattern in zip(lines, patterns):
        assert re.fullmatch(pattern, line), f"{pattern}\n{text}"
