"""The command line of lab/run."""
import argparse
import sys
from pathlib import Path

from . import kernels, perf, platforms
from .common import LabError
from .host import Host

LAB_FAILED = 125


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="lab/run", description="Run a bash script as root on an emulated KVM host.",
        epilog=f"Exits with the script's status, or with {LAB_FAILED} if the lab itself failed.")
    parser.add_argument("script", nargs="?", default="-", help="a file, or - for standard input")
    parser.add_argument("-c", dest="text", metavar="TEXT", help="the script itself")
    parser.add_argument("--kernel", default="6.12", choices=kernels.SOURCES, help="of the host")
    parser.add_argument("--arch", default="x86_64", choices=platforms.PLATFORMS)
    parser.add_argument("--cpu", choices=("amd", "intel"), default="amd",
                        help="of an x86_64 host (default: %(default)s)")
    parser.add_argument("--two-nodes", action="store_true",
                        help="NUMA: CPUs 0 and 1 on node 0, and CPU 2 on node 1")
    parser.add_argument("--guests", metavar="KERNELS",
                        help="those that start-guest may use (default: 6.12, and on x86 6.1)")
    parser.add_argument("--newest-perf", action="store_true", help="provide it as perf-new")
    parser.add_argument("--append", default="", help="more for the host's kernel command line")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the script's /out here")
    parser.add_argument("--timeout", type=float, default=300, metavar="SECONDS",
                        help="for the script (default: %(default)s)")
    args = parser.parse_args()

    try:
        script = args.text or (
            sys.stdin.read() if args.script == "-" else Path(args.script).read_text())
        guests = None if args.guests is None else args.guests.replace(",", " ").split()
        if args.newest_perf:
            perf.newest(platforms.PLATFORMS[args.arch].debian_arch)
        with Host(args.kernel, args.arch, guests, args.out, args.append,
                  intel=args.cpu == "intel", two_nodes=args.two_nodes) as host:
            job = host.run(script, args.timeout, echo=True)
            if job.status and host.console().strip():
                print(f"--- host console\n{host.console()}", file=sys.stderr)
            return job.status
    except (LabError, OSError) as error:
        print(f"lab: {error}", file=sys.stderr)
        return LAB_FAILED
    except KeyboardInterrupt:
        return 130
