"""Where the kernel keeps us out of a VMM, each command gives the true cause."""
import json

import pytest

# The VMM belongs to another user, as under libvirt.
RUN_A_VM = """
    chmod o+rw /dev/kvm
    setpriv --reuid 65534 --regid 65534 --clear-groups tinyvm --name web $how & vm=$!
    trap 'kill $vm; wait; chmod o-rw /dev/kvm' EXIT
    until kvmscope list --vm web &>/dev/null; do kill -0 $vm; sleep 0.2; done
    say() { echo "@@ $*"; $limit kvmscope "$@" 2>&1 || true; }
"""


def said_by(job):
    return dict(part.split("\n", 1) for part in job.stdout.split("@@ ")[1:])


@pytest.mark.parametrize("dropped, lacking", [
    ("-dac_read_search,-dac_override", "CAP_DAC_READ_SEARCH"), ("-sys_ptrace", "CAP_SYS_PTRACE")])
def test_a_missing_capability_is_named(lab, dropped, lacking):
    said = said_by(lab.run("how='--gate /never'" + RUN_A_VM + f"""
        limit='setpriv --bounding-set {dropped}'
        say list; say list -p $vm; say doctor; say kallsyms
        say record --vm web -o /dev/null; say stat record -a -o /dev/null true
        say stat live --vm web; say vcpu live --vm web; say top --vm web"""))
    assert len(said) == 9
    for command, text in said.items():
        assert f"kvmscope lacks {lacking}" in text and "is running" not in text, command


@pytest.mark.slow
def test_yama_is_named(lab):
    try:
        said = said_by(lab.run("how='--count 0 --exit none'" + RUN_A_VM + """
            echo 3 >/proc/sys/kernel/yama/ptrace_scope
            say list --json; say doctor; say kallsyms; say record --vm web -o /dev/null sleep 2
            say top --vm web --iterations 2
            say stat live --by guest-sym --no-bpf --iterations 2"""))
    finally:
        # Only a boot lowers the scope again.
        lab.host.switch_off()
    assert [vm["name"] for vm in json.loads(said.pop("list --json"))["vms"]] == ["web"]
    for command, text in said.items():
        assert "kernel.yama.ptrace_scope is 3" in text and "no Linux" not in text, command
