"""
Finding and decoding a kernel's symbols in a saved RAM image, beside perf loading them as text.
The lab saves the image once. Nothing that is timed runs in the emulator.
"""
import subprocess
import sys
from pathlib import Path
from typing import Dict

from .inputs import BUILD, CACHE, CHECKOUT, made
from .runs import Runs

SAVE = """
start-guest saved -- -machine memory-backend=ram \\
    -object memory-backend-file,id=ram,size=256M,mem-path=/dev/shm/ram,share=on
wait-guest saved
cp "/run/guestmount/$(guest-pid saved)/proc/kallsyms" .
guest-run saved 'guestload urandom &'
kvmscope --guestkallsyms kallsyms record --vm saved -F 100 -o samples.data sleep 1
kill -STOP "$(guest-pid saved)"
cp /dev/shm/ram .
"""


def save_guest(folder: Path) -> None:
    subprocess.run([CHECKOUT / "lab/run", "--out", folder, "-c", SAVE], check=True)
    lines = (folder / "kallsyms").read_text().splitlines(keepends=True)
    (folder / "no-kallsyms").write_text("".join(line for line in lines if " _text" in line))


def measure(perfs: Dict[str, str], turns: int) -> None:
    """perf's time for the symbols is that of a report with them, less that of one without."""
    folder = made("guest-ram", save_guest)
    ours = Runs([str(BUILD / "kvmscope"), "kallsyms", "--ram", str(folder / "ram")])
    if subprocess.check_output(ours.argv) != (folder / "kallsyms").read_bytes():
        sys.exit("the symbols from the image differ from the guest's own")
    peers = {label: [Runs([perf, "--buildid-dir", str(CACHE / "perf-build-ids"), "kvm",
                           "--guestkallsyms", str(folder / name),
                           "-i", str(folder / "samples.data"), "report", "--stdio"])
                     for name in ("kallsyms", "no-kallsyms")]
             for label, perf in perfs.items()}
    for _ in range(turns + 1):
        for runs in [ours, *(runs for pair in peers.values() for runs in pair)]:
            runs.once()
            if runs.failure:
                sys.exit(f"{' '.join(runs.argv)} failed with {runs.failure}")

    print("guest-symbols: Linux 6.12 in 256 MiB of RAM")
    ours.show("kvmscope", "from start to exit, printing every symbol")
    for label, (loaded, bare) in peers.items():
        loading = loaded.median - bare.median
        loaded.show(label, f"of which {loading:.3f} s go to the symbols; kvmscope is "
                    f"{loading / ours.median:.1f}x as fast")
