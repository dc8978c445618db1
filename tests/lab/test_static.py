"""The static binary needs nothing but the kernel's own file systems."""
import json
import subprocess

from kvmlab.common import CHECKOUT


def test_it_records_and_reports_in_an_empty_root(lab):
    subprocess.run(["make", "-C", CHECKOUT, "static"], check=True, timeout=1200)
    job = lab.run("""
        root=$(mktemp -d)
        cp /build/kvmscope-static $root/kvmscope
        mkdir $root/proc $root/sys
        unshare -m bash -e -c "
            mount --bind /proc $root/proc
            mount --rbind /sys $root/sys
            chroot $root /kvmscope stat record -a -o /exits.data 2>log &
            until grep -qs Ctrl-C log; do kill -0 \\$!; sleep 0.1; done
            tinyvm --exit cpuid --count 700 >&2
            kill -TERM \\$!
            wait \\$!"
        rmdir $root/proc $root/sys
        chroot $root /kvmscope stat report -i /exits.data --json
        rm -r $root""")
    counts = {row["name"]: row["count"] for row in json.loads(job.stdout)["rows"]}
    assert counts["cpuid"] == 700
