"""The host's modules that come and go during a recording."""
from support.tool import kvmscope, samples_by

HASH = """
import socket, sys, time
open("/proc/self/comm", "w").write(sys.argv[1])
algorithm = socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET)
algorithm.bind(("hash", sys.argv[1]))
work, end = algorithm.accept()[0], time.monotonic() + 3
while time.monotonic() < end:
    work.send(bytes(65536))
    work.recv(64)
"""


def test_a_module_that_takes_anothers_place_has_its_own_names(lab):
    (lab / "hash.py").write_text(HASH)
    lab.run("""
        modprobe -a algif_hash rmd160
        kvmscope --host record -a -F 200 -o swap.data sh -ec '
            python3 -S hash.py rmd160; rmmod rmd160; modprobe wp512; python3 -S hash.py wp512'
        rmmod wp512""")
    samples = samples_by(("comm", "symbol"), "--host", "-i", lab / "swap.data", "-s", "comm,sym")

    def count(task, module):
        return sum(count for (comm, symbol), count in samples.items()
                   if comm == task and module in (symbol or ""))

    assert count("rmd160", "rmd160") > 20 and count("wp512", "wp512") > 20
    assert count("rmd160", "wp512") == count("wp512", "rmd160") == 0


def test_a_module_that_is_loaded_again_within_one_round_is_a_new_load(lab):
    """It may have been built anew. The recorder is stopped meanwhile."""
    lab.run("""
        modprobe rmd160
        kvmscope --host record -a -F 50 -o again.data sh -ec '
            kill -STOP $PPID; rmmod rmd160; modprobe rmd160; kill -CONT $PPID; sleep 0.5'
        rmmod rmd160""")
    records = kvmscope("script", "--show-mmap-events", "-i", lab / "again.data").stdout
    assert records.count("[rmd160]") == 2
