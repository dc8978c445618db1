"""A kernel with BTF but older BPF, such as Ubuntu 20.04's, is played by a wrapper of bpf(2)."""
import json

import pytest

from support.programs import Program

WRAPPER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/bpf.h>
#include <sys/syscall.h>

long syscall(long number, long a, long b, long c, long d, long e, long f)
{
    long (*real)(long, ...) = dlsym(RTLD_NEXT, "syscall");
    int maps = a == BPF_MAP_CREATE && number == SYS_bpf &&
               ((union bpf_attr *)b)->map_flags & BPF_F_MMAPABLE;
    int batch = number == SYS_bpf && a >= BPF_MAP_LOOKUP_BATCH && a <= BPF_MAP_DELETE_BATCH;

    if ((maps && MINOR < 5) || (batch && MINOR < 6))
        return errno = EINVAL, -1;
    return real(number, a, b, c, d, e, f);
}
"""


@pytest.mark.parametrize("minor", [4, 5])
def test_live_commands_fall_back_to_perf_event(lab, minor):
    Program(lab / "old.so", WRAPPER, "-shared", "-fPIC", f"-DMINOR={minor}")
    lines = lab.run("""
        for command in vcpu stat; do
            LD_PRELOAD=$PWD/old.so kvmscope $command live --json -d 1000 -- tinyvm --count 50 |
                tail -n 1
        done""").stdout.splitlines()
    vcpu, stat = map(json.loads, lines)
    assert vcpu["source"] == stat["source"] == "perf_event"
    assert "Linux 5.6" in vcpu["warnings"][0] and vcpu["vcpus"][0]["exits"] >= 50
    assert [row["count"] for row in stat["rows"] if row["name"] == "cpuid"] == [50]
