"""Fetches Debian packages of any suite, leaving the machine's own apt state alone."""
import os
import re
import tempfile
from pathlib import Path
from typing import List, Sequence

from .common import LabError, run

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def _mirror(label: str) -> str:
    """The mirror that this machine uses for the archive of that label."""
    for line in run(["apt-get", "indextargets", "--format", "$(REPO_URI) $(LABEL)"]).splitlines():
        uri, _, found = line.partition(" ")
        if found == label:
            return uri
    raise LabError(f"apt knows no {label} mirror; the lab needs Debian 12 and `apt-get update`")


def native_arch() -> str:
    return run(["dpkg", "--print-architecture"]).strip()


class Archive:
    """A private apt that sees the given suites. Use it as a context manager."""

    def __init__(self, suites: Sequence[str], arch: str, on_top_of_machine: bool = False):
        self._scratch = tempfile.TemporaryDirectory(prefix="kvmscope-apt-")
        self._root = root = Path(self._scratch.name)
        for folder in ("lists/partial", "archives/partial", "empty"):
            (root / folder).mkdir(parents=True)
        (root / "status").touch()
        (root / "sources.list").write_text("".join(
            f"deb [arch={arch} signed-by={KEYRING} check-valid-until=no] "
            f"{_mirror('Debian-Security' if suite.endswith('-security') else 'Debian')} "
            f"{suite} main\n" for suite in suites))
        settings = {
            "Dir::Etc::SourceList": root / "sources.list",
            "Dir::Etc::SourceParts": root / "empty",
            "Dir::Etc::PreferencesParts": root / "empty",
            "Dir::State::Lists": root / "lists",
            "Dir::State::status": "/var/lib/dpkg/status" if on_top_of_machine else root / "status",
            "Dir::Cache": root,
            "APT::Architecture": arch,
            "APT::Architectures": arch,
            "Acquire::Languages": "none",
            "Acquire::Retries": 3,
            "Debug::NoLocking": 1,
        }
        if os.geteuid() == 0:
            settings["APT::Sandbox::User"] = "root"
        self._options = [f"-o{name}={value}" for name, value in settings.items()]
        run(["apt-get", *self._options, "update"])

    def __enter__(self) -> "Archive":
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.cleanup()

    def newest(self, pattern: str) -> str:
        """The package whose name matches and holds the highest version."""
        names = [name for name in run(["apt-cache", *self._options, "pkgnames"]).split()
                 if re.fullmatch(pattern, name)]
        if not names:
            raise LabError(f"no Debian package is named like {pattern}")
        return max(names, key=lambda name: [int(part) for part in re.findall(r"\d+", name)])

    def download(self, *names: str) -> List[Path]:
        run(["apt-get", *self._options, "download", *names], cwd=self._root / "archives")
        return sorted((self._root / "archives").glob("*.deb"))

    def download_with_dependencies(self, suite: str, *names: str) -> List[Path]:
        run(["apt-get", *self._options, "install", "--download-only", "--reinstall", "--yes",
             "--no-install-recommends", "--target-release", suite, *names])
        return sorted((self._root / "archives").glob("*.deb"))


def unpack(packages: Sequence[Path], folder: Path, leave_out: Sequence[str] = ()) -> None:
    for package in packages:
        run(["bash", "-o", "pipefail", "-c",
             'dpkg-deb --fsys-tarfile "$1" | tar -x --keep-directory-symlink -C "$2" "${@:3}"',
             "unpack", package, folder, *(f"--exclude={pattern}" for pattern in leave_out)])


def unpack_root(packages: Sequence[Path], root: Path) -> None:
    """Makes a system with a merged /usr, whose links hold wherever it is mounted."""
    for name in ("bin", "sbin", "lib"):
        (root / "usr" / name).mkdir(parents=True)
        (root / name).symlink_to(f"usr/{name}")
    unpack(packages, root, [f"./usr/share/{name}" for name in ("doc", "locale", "man")])
    for link in [path for path in (root / "usr").rglob("*") if path.is_symlink()]:
        target = re.match(r"(?:/usr)?/((?:bin|sbin|lib)/.*)", os.readlink(link))
        if target:
            link.unlink()
            link.symlink_to(os.path.relpath(root / "usr" / target[1], link.parent))
