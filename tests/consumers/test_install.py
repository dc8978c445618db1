"""`make install`, `make deb` and `make static`, and what they bring along."""
import os
import re
import shutil
import subprocess

import pytest

from kvmlab.common import CHECKOUT
from support.tool import FIXTURES, kvmscope


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, timeout=1200,
                          **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def commands():
    return re.findall(r"^  ([a-z-]+(?: [a-z]+)?)  +\S", kvmscope("--help").stdout, re.M)


def long_options(command):
    text = kvmscope(*command.split(), "-h").stdout
    return set(re.findall(r"^  (?:-., |    )(--[\w-]+)", text, re.M))


def reports_elsewhere(program, folder):
    shutil.copy(FIXTURES / "format-1-exits.data", folder / "perf.data.guest")
    assert (run(program, "stat", "report", cwd=folder).stdout
            == kvmscope("stat", "report", cwd=folder).stdout != "")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    run("make", "-C", CHECKOUT, "install", f"DESTDIR={root}", "PREFIX=/opt/ks")
    return root / "opt/ks"


def test_the_installed_program_reports(installed, tmp_path):
    reports_elsewhere(installed / "bin/kvmscope", tmp_path)


def test_every_command_has_a_manual_page_with_all_its_options(installed):
    def man(name):
        done = run("man", "--warnings", "-l", installed / f"share/man/man1/{name}.1",
                   env={**os.environ, "MANWIDTH": "500", "LC_ALL": "C"})
        assert done.stderr == ""
        return done.stdout

    overview = man("kvmscope")
    assert {"report", "stat report", "export"} <= set(commands())
    for command in commands():
        name = "kvmscope-" + command.replace(" ", "-")
        assert f"{name}(1)" in overview
        assert {"--help"} <= long_options(command) <= set(re.findall(r"--[\w-]+", man(name)))


@pytest.mark.parametrize("line, offered", [
    ("kvmscope exp", ["export"]),
    ("kvmscope stat re", ["record", "report"]),
    ("kvmscope --host stat report --ke", ["--key"]),
    ("kvmscope stat report -i re", []),
])
def test_bash_completes(installed, line, offered):
    done = run("bash", "-c", f"""
        source {installed}/share/bash-completion/completions/kvmscope
        COMP_WORDS=({line}) COMP_CWORD={len(line.split()) - 1}
        _kvmscope
        echo "${{COMPREPLY[@]}}" """)
    assert done.stdout.split() == offered


@pytest.mark.parametrize("typed, completed", [
    ("kvmscope exp", "kvmscope export"),
    ("kvmscope stat rep", "kvmscope stat report"),
    ("kvmscope stat report --ke", "kvmscope stat report --key="),
])
def test_zsh_completes(installed, tmp_path, typed, completed):
    """In a real shell on a terminal, whose Ctrl-T prints the line."""
    (tmp_path / ".zshrc").write_text(f"""
        fpath=({installed}/share/zsh/site-functions $fpath)
        autoload -U compinit && compinit -u -D
        finish() {{ print -r -- $BUFFER >{tmp_path}/line; exit }}
        zle -N finish && bindkey '^T' finish
        PS1=READY""")
    run("zsh", "-fc", f"""
        zmodload zsh/zpty
        zpty shell ZDOTDIR={tmp_path} zsh -i
        zpty -r shell seen '*READY*'
        zpty -nw shell $'{typed}\\t\\C-t'
        while zpty -r shell seen; do :; done""")
    assert (tmp_path / "line").read_text().strip() == completed


def test_the_deb_unpacks_to_a_program_and_names_its_libraries(tmp_path):
    done = run("make", "-C", CHECKOUT, "deb")
    package = re.search(r"in '(.*\.deb)'", done.stdout).group(1)
    assert "libbpf1" in run("dpkg-deb", "--field", package, "Depends").stdout
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    assert (tmp_path / "root/usr/share/man/man1/kvmscope.1.gz").exists()
    reports_elsewhere(tmp_path / "root/usr/bin/kvmscope", tmp_path)
