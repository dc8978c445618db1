"""
Plants a cause once, and asks `why` about it live and from recordings.

A module boots its guest once, with the fixture of guest(), and each test plants one cause:

    pytestmark = pytest.mark.why
    app = guest("app", "--cpus 1")

    def test_a_hog(app):
        for answer in ask(app, "hog", plant="taskset -c 1 sha1sum /dev/zero &"):
            assert answer.first("steal")["subject"] == "sha1sum", answer
"""
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from .lab import Lab
from .tool import as_json, write

# A folder that gets a copy of each recording and answer, to look at after a failure.
KEEP = os.environ.get("KVMSCOPE_LAB_KEEP")
HALVES = ["0%-50%", "50%-100%"]


@dataclass
class Guest:
    lab: Lab
    name: str


def guest(name, options="", before=""):
    """A fixture that runs the script `before`, and boots a guest for the module."""
    @pytest.fixture(scope="module")
    def booted(host):
        lab = Lab(host)
        lab.run(f"{before}\nstart-guest {name} {options}; wait-guest {name}", timeout_s=600)
        return Guest(lab, name)
    return booted


class Answer:
    """What `why` says of one VM. `source` is live, replayed (`why -o`) or full (`record`)."""

    def __init__(self, source, document, vm, recording=None):
        self.source, self.document, self.recording = source, document, recording
        self.vms = [row for row in document["vms"] if row["vm"] == vm]
        assert self.vms, document
        self.causes = self.vms[0]["causes"]
        self.kinds = [cause["cause"] for cause in self.causes]
        self.unchecked = {row["cause"]: row["reason"] for row in self.vms[0]["unchecked"]}
        shares = [cause["share"] for cause in self.causes]
        assert shares == sorted(shares, reverse=True), self
        for cause in self.causes:
            assert 0 < cause["share"] <= 1 and all(cause.values()), self

    def __repr__(self):
        return f"<{self.source}: {self.vms}, {self.document['warnings']}>"

    def first(self, kind):
        """The costliest cause, which must be of this kind."""
        assert self.kinds[:1] == [kind], self
        return self.causes[0]

    def cause(self, kind):
        assert kind in self.kinds, self
        return self.causes[self.kinds.index(kind)]


def answer_from(recording, vm, *options):
    return Answer(Path(recording).name, as_json("why", "-i", recording, *options), vm, recording)


def ask(guest, scene, plant="", during="sleep 3", then="", options="", full=True):
    """
    Runs `plant`, then `during` under `why -o`, and with `full` once more under `record --full`.
    At the end the jobs of `plant` are killed, and `then` runs. The scripts find the VMM's pid in
    $vm, unless the guest is none of start-guest's. Returns the two or three answers.
    """
    lab = guest.lab
    write(lab / f"{scene}.sh", during)
    write(lab / f"{scene}.then", then)
    measure = f"{options} -o {scene}{{}}.data bash -e {scene}.sh"
    try:
        lab.run(f"""
            export vm=$(guest-pid {guest.name} 2>/dev/null || true)
            trap 'kill -KILL $(jobs -p) 2>/dev/null || true; wait; . ./{scene}.then' EXIT
            {plant}
            taskset -c 0 kvmscope why --json {measure.format("")} >{scene}.json
            {f"taskset -c 0 kvmscope record --full {measure.format('-full')}" if full else ""}""")
    finally:
        if KEEP:
            os.makedirs(KEEP, exist_ok=True)
            for path in lab.folder.glob(f"{scene}*"):
                shutil.copy(path, KEEP)

    recording = lab / f"{scene}.data"
    live = Answer("live", json.loads((lab / f"{scene}.json").read_text()), guest.name, recording)
    replayed = answer_from(recording, guest.name)
    assert replayed.kinds == live.kinds, (live, replayed)
    answers = [live, replayed]
    if full:
        answers.append(answer_from(lab / f"{scene}-full.data", guest.name))
    return answers
