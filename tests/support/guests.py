"""What the tests of guests' symbols and stacks share."""
import bisect
import collections
import re

from .tool import kvmscope

RAM_BYTES = 256 << 20
WITHOUT_BPF = "setpriv --bounding-set -bpf,-sys_admin"
GENERATOR = re.compile("chacha.*permute|chacha.*block")

SYSTEM_CALL = {
    "entry_SYSCALL_64_after_hwframe", "do_syscall_64", "x64_sys_call", "__x64_sys_read",
    "el0t_64_sync", "el0t_64_sync_handler", "el0_svc", "do_el0_svc", "el0_svc_common.constprop.0",
    "invoke_syscall", "__arm64_sys_read"}
READING = re.compile("new_sync_read|urandom_read_iter|get_random_bytes_user|crng_.*|.*chacha.*")


def stacks_of(path, *options):
    """The count of each stack, as a list that starts with the VM and the task."""
    lines = kvmscope("export", "--format", "folded", "-i", path, *options).stdout.splitlines()
    return [([re.sub(r"_\[\w\]$", "", frame) for frame in stack.split(";")], int(count))
            for stack, count in (line.rsplit(" ", 1) for line in lines)]


def is_true_for_urandom(stack, callers=r"main read_urandom \w*read "):
    """Whether `guestload urandom` can have had this stack in the kernel's generator."""
    parts = re.fullmatch(rf"\S+ urandom (?:\S+ )*{callers}(.*) ksys_read vfs_read (.*)",
                         " ".join(stack))
    return bool(parts and set(parts[1].split()) <= SYSTEM_CALL
                and re.search("do_syscall_64|el0_svc", parts[1])
                and "get_random_bytes_user" in stack
                and all(map(READING.fullmatch, parts[2].split()))
                and len(set(stack)) == len(stack))


def share(counts, is_wanted):
    """Of (key, count) pairs, which must be enough to speak of a share."""
    total = sum(count for _, count in counts)
    assert total > 100, counts
    return sum(count for key, count in counts if is_wanted(key)) / total


def share_named_as(kallsyms, *args):
    """The share of guest kernel samples that `script` names as this /proc/kallsyms does."""
    names = collections.defaultdict(set)
    for line in kallsyms.read_text().splitlines():
        address, _, name = line.split()[:3]
        names[int(address, 16)].add(name)
    starts = sorted(names)
    # arm64 runs these at a second address, above all that its kallsyms lists.
    names[starts[-1]] |= {"tramp_vectors", "tramp_exit"}
    lines = kvmscope("script", "-G", "-F", "ip,sym,misc", *args).stdout
    samples = [(int(ip, 16), name)
               for ip, name in re.findall(r"^[Gg] +(ffff\w{12}) (\S+)", lines, re.M)]
    return share(collections.Counter(samples).items(),
                 lambda sample: sample[1] in names[starts[bisect.bisect(starts, sample[0]) - 1]])


def ram_of(lab, pid):
    """Where the RAM of a guest of the usual size begins and ends in its VMM."""
    maps = lab.run(f"cat /proc/{pid}/maps").stdout
    [start] = (int(start, 16) for start, end in re.findall(r"^(\w+)-(\w+) rw", maps, re.M)
               if int(end, 16) - int(start, 16) == RAM_BYTES)
    return start, start + RAM_BYTES
