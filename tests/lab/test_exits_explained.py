"""What `stat record` records is enough to explain exits."""
from support.tool import as_json, exits


def test_the_hpet_is_a_finding_and_its_exits_go_to_the_vmm(lab):
    lab.run("""kvmscope stat record -a -o exits.data -- sh -c '
        tinyvm --exit hpet --count 3000
        tinyvm --exit cpuid --count 500
        tinyvm --exit in --count 500'""")
    path = lab / "exits.data"
    assert "for the HPET" in "".join(as_json("stat", "report", "-i", path)["findings"])
    rows = exits(path)
    assert (rows["io"]["vmm_count"], rows["npf"]["vmm_count"]) == (500, 3000)
    assert exits(path, "--event", "cpuid")["0x0"]["count"] == 500
    # The HPET's page faults at each access, and is no memory.
    assert list(exits(path, "--event", "fault")) == ["0x0-0x1fffff"]


def test_each_touched_page_faults(lab):
    lab.run("kvmscope stat record -o exits.data tinyvm --exit fault --count 32")
    rows = exits(lab / "exits.data", "--event", "fault", "--range", "4K")
    assert {int(row["address"], 16) for row in rows.values()} >= set(range(0x10000, 0x30000, 4096))


def test_two_vcpus_on_one_cpu_wait_and_do_not_handle(lab):
    lab.run("CPUS=1 kvmscope vcpu record -o exits.data -- tinyvm --count 5000 --vcpus 2")
    rows = exits(lab / "exits.data").values()
    waiting, handling, unknown = (sum(row[f"{part}_ns"] for row in rows)
                                  for part in ("waiting", "handling", "unsplit"))
    assert waiting > handling / 2 and unknown < handling / 10
