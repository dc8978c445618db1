"""Small ELF files for tests of symbols, made and looked into with the toolchain's own tools."""
import re
import subprocess
from pathlib import Path


def run(*words):
    return subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE,
                          text=True).stdout


class Program:
    def __init__(self, path: Path, source, *flags, language="c", compiler="gcc"):
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([compiler, "-x", language, "-nostdlib", *flags, "-o", path, "-"],
                       input=source.encode(), check=True)
        facts = run("readelf", "--notes", "--segments", "--wide", path)
        self.build_id = bytes.fromhex("".join(re.findall(r"Build ID: (\w+)", facts)))
        self.addresses = {words[2]: int(words[0], 16) for words in
                          map(str.split, run("nm", "--defined-only", path).splitlines())}
        self.code = [int(number, 16) for number in next(iter(re.findall(
            r"LOAD +(\w+) (\w+) \w+ (\w+) \w+ R.E", facts)), [])]

    def mapping(self, base):
        """The start, size and offset with which the loader would map its code."""
        offset, address, size = self.code
        return base + (address & ~0xfff), (offset % 0x1000 + size + 0xfff) & ~0xfff, offset & ~0xfff

    def stubs(self):
        """Each PLT stub's address, as objdump names it."""
        return {name: int(address, 16) for address, name in
                re.findall(r"^(\w+) <(\w+@plt)>:", run("objdump", "-d", self.path), re.M)}
