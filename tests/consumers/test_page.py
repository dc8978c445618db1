"""The HTML page and the SVG, in headless Chromium."""
import json
import lzma
import re
from collections import Counter

import pytest
from selenium.webdriver import Keys

from support.browser import Page, start_browser
from support.dumps import stalled
from support.exports import HOSTILE, TEXT, at, hostile_names, small_profile
from support.memory import MIB
from support.memory_scene import Scene, migrate
from support.profiles import Profile
from support.recording import (CALLCHAIN, GUEST_KERNEL, GUEST_USER, KERNEL, Recording, X86Exits,
                               kallsyms)
from support.scheduling import VM, Schedule
from support.tool import FIXTURES, as_json, kvmscope, write
from support.waiting import wait_until

FULL = FIXTURES / "format-1-full.data"


@pytest.fixture(scope="module")
def browser():
    driver = start_browser()
    yield driver
    driver.quit()


@pytest.fixture
def page(browser, tmp_path):
    """Whatever a test does, the page writes nothing to the console and asks for nothing else."""
    page = Page(browser, tmp_path / "page.html")
    page.emulate()
    yield page
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    assert {event["params"]["request"]["url"] for event in events
            if event["method"] == "Network.requestWillBeSent"
            and event["params"]["documentURL"].startswith(page.path.as_uri())
            } == {page.path.as_uri()}


@pytest.fixture
def two_vms(page, tmp_path):
    rec = X86Exits()
    rec.exits(100, 101, 0, [(0x72, 1000)] * 5 + [(0x78, 90_000)])
    rec.exits(200, 201, 0, [(0x7b, 3000)] * 2, cpu=1)
    page.open("--host", *small_profile(tmp_path, rec))
    return page


def from_the_lab(folder, name):
    path = folder / f"{name}.data"
    path.write_bytes(lzma.decompress((FIXTURES / f"{name}.data.xz").read_bytes()))
    return path


@pytest.fixture(scope="module")
def slow_disk(tmp_path_factory):
    """`record --full` of a guest whose dd waits for a slow disk."""
    return from_the_lab(tmp_path_factory.mktemp("lab"), "blocked-on-disk")


def number(text):
    """A figure of the page. Times are in nanoseconds, and sizes in bytes."""
    value, _, unit = text.replace(",", "").rstrip("%").partition(" ")
    return float(value) * {"": 1, "ns": 1, "\u00b5s": 1e3, "ms": 1e6, "s": 1e9, "B": 1,
                           "KiB": 2**10, "MiB": 2**20}[unit]


def rounded(value):
    """The page shows three digits."""
    return pytest.approx(value, rel=0.006)


def share(part, whole):
    return pytest.approx(100 * part / whole, abs=0.06)


# ---- What it shows ----

def test_it_shows_what_the_recording_holds(two_vms):
    assert two_vms.sections() == ["why", "warnings", "timeline", "exits", "devices", "flame"]
    assert [text.split(":")[0] for text in two_vms.texts("#warnings li")] == [
        "unchecked names for the kernel of VM qemu"] * 2
    assert two_vms.texts("#exits tbody tr:first-child td")[:3] == ["cpuid", "5", "5 \u00b5s"]


def test_it_states_the_share_of_cut_stacks(two_vms):
    assert "100.0% of the stacks end before" in two_vms.texts("#flame .total")[0]


def test_a_heading_sorts_and_a_second_click_reverses(two_vms):
    reasons = "#exits tbody td:first-child"
    assert two_vms.texts(reasons) == ["cpuid", "io", "hlt"]
    two_vms.named("#exits th button", "Time").click()
    assert two_vms.texts(reasons) == ["hlt", "io", "cpuid"]
    two_vms.named("#exits th button", "Time").click()
    assert two_vms.texts(reasons) == ["cpuid", "io", "hlt"]


def test_what_was_not_measured_is_said(two_vms):
    assert any("steal" in line and "sched_switch" in line
               for line in two_vms.texts("#why .unchecked"))
    gaps = dict(two_vms.each(".unmeasured", "[it.id, it.innerText]"))
    assert list(gaps) == ["budget", "steal", "threads", "memory", "migration", "waits"]
    assert all("Not measured: " in text for text in gaps.values())
    assert "sched_switch" in gaps["steal"] and "--off-cpu" in gaps["waits"]


def test_no_steal_differs_from_steal_that_was_not_measured(page, tmp_path):
    rec = Schedule()
    rec.enter(0, 101)
    rec.leave(60, 101)
    page.open("-i", rec.save(tmp_path))
    assert page.texts("#steal p") == ["No vCPU had to wait for a CPU."]
    assert page.rows("vcpus")[0]["steal"] == "0.0%"


@pytest.mark.parametrize("exits", [7302, 7312, 7332])
def test_the_last_interval_of_the_timeline_has_the_true_rate(page, tmp_path, exits):
    """An interval is 1 ms long and has 100 exits. The last has about 2, 12 or 32."""
    rec = X86Exits()
    rec.exits(100, 101, 0, [(0x72, 9900)] * exits)
    page.open("-i", rec.save(tmp_path))
    tip = page.browser.execute_script("""
        const chart = document.querySelector("#timeline svg");
        return chart.tip({ clientX: chart.getBoundingClientRect().right })""")
    assert int(tip.split("\n")[1].split()[0].replace(",", "")) == pytest.approx(100_000, rel=0.1)


def test_hostile_names_stay_text(page, tmp_path):
    page.open(*hostile_names(tmp_path))
    assert len(page.all("option")) == 1 + len(HOSTILE)
    assert {"</script><b>", "<!--<script>", r"bad\xff\xfe"} <= set(page.texts(".frame"))
    assert len(page.all("script")) == 2 and not page.all("b")


def robbed(name, end=100):
    """Its vCPU waits behind another task from 10 to 90 ms."""
    rec = Schedule()
    rec.vm(100, name)
    rec.enter(0, 101)
    rec.leave(10, 101)
    rec.switch(10, 101, 700)
    rec.switch(90, 700, 101)
    rec.enter(90, 101)
    rec.leave(end, 101)
    return rec


def test_a_name_neither_reverses_nor_restyles_its_sentence(page, tmp_path):
    page.open("-i", robbed("a`b\u202e\nc").save(tmp_path))
    assert page.texts("#why .evidence")[0].startswith(r"a`b\xe2\x80\xae\x0ac vCPU 0 waits 80%")
    assert not page.all("#why .evidence code")
    page.choose(r"a`b\xe2\x80\xae\x0ac")
    assert page.rows("vcpus")[0]["steal"] == "80.0%"


def test_a_dump_s_page_begins_with_its_trigger(page, tmp_path):
    page.open("-i", stalled().save(tmp_path))
    assert "because vCPU 0 of web stalled for 700 ms at" in page.texts("#why h3")[0]
    assert page.texts("#why .trigger strong") == ["steal, 100%: backup"]
    page.choose("db")
    assert not page.all("#why .trigger")


def test_small_figures_are_neither_zero_nor_drawn_large(page, tmp_path):
    page.open("-i", robbed("db", end=1_000_000).save(tmp_path))
    assert "peak 0.12 a second" in page.texts("#timeline .caption > span")
    assert page.one("#steal .bar").size["width"] < 5


def test_a_finding_leads_to_its_figures_on_the_page(page, slow_disk):
    page.open("-i", slow_disk)
    assert page.texts("#why strong")[0].startswith("disk, ")
    assert page.texts("#why .links a") == ["Devices", "Flame graph of waits"]
    assert "kvmscope ps" not in page.texts("#why .advice")[0]
    page.one("#why .advice a").click()
    assert page.browser.switch_to.active_element.text == "Flame graph of waits"
    assert page.each("#waits h2", "it.getBoundingClientRect().bottom < innerHeight") == [True]


def test_advice_on_steal_links_to_its_table_in_place_of_a_command(page, tmp_path):
    rec = Schedule()
    rec.enter(0, 101)
    rec.leave(10, 101)
    for time, leaving, coming in (10, 101, 700), (35, 700, 800), (60, 800, 900), (90, 900, 101):
        rec.switch(time, leaving, coming)
    rec.enter(100, 101)
    path = rec.save(tmp_path)
    assert "`kvmscope vcpu live`" in as_json("why", "-i", path)["vms"][0]["causes"][0]["advice"]
    page.open("-i", path)
    assert "kvmscope" not in page.texts("#why .advice")[0]
    assert page.texts("#why .advice a") == ["The table of steal"]


def busy_guest():
    rec = Schedule()
    clock = rec.event()
    for time in range(0, 200, 4):
        rec.enter(time, 101)
        rec.sample(clock, rec.ns(time + 1), 100, 101, 0, 0x401000, GUEST_USER)
        rec.leave(time + 3.99, 101)
    return rec


def faulting_guest():
    """Without the host's counters, `why` cannot tell what the faults are for."""
    scene = Scene(counters=False)
    scene.faults(0, 50, 1)
    scene.tick(100)
    return scene


def migrated_guest():
    scene = Scene()
    migrate(scene)
    scene.tick(2000)
    return scene


@pytest.mark.parametrize("record, command, words, heading", [
    (busy_guest, "kvmscope top", "the flame graph", "Flame graph"),
    (faulting_guest, "kvmscope memory report", "The table of faults", "Memory"),
    (migrated_guest, "kvmscope memory report", "The table of rounds", "Migration")])
def test_advice_leads_to_the_section_that_answers_its_command(page, tmp_path, record, command,
                                                              words, heading):
    path = record().save(tmp_path)
    assert command in as_json("why", "-i", path)["vms"][0]["causes"][0]["advice"]
    page.open("-i", path)
    assert command not in page.texts("#why .advice")[0]
    page.named("#why .advice a", words).click()
    assert page.browser.switch_to.active_element.text == heading


def test_findings_are_whole_and_shares_say_of_what(page):
    page.open("-i", FULL)
    assert page.texts("#why .evidence") == [
        cause["evidence"] for vm in as_json("why", "-i", FULL)["vms"] for cause in vm["causes"]]
    assert not re.search("on CPUs[.,]|of the busy time", page.texts("#why")[0])
    assert "Of exits' time" in page.rows("exits")[0]


def test_devices_threads_and_waits_are_those_of_their_reports(page, slow_disk):
    page.open("-i", slow_disk)
    assert {"Disk requests", "Mean disk latency"} <= set(page.texts("#timeline h3"))
    disk = max(as_json("io", "report", "-i", slow_disk)["devices"], key=lambda d: d["requests"])
    row = page.rows("devices")[0]
    assert (row["Device"], number(row["Requests"]), number(row["Latency"])) == (
        disk["device"], disk["requests"], rounded(disk["mean_ns"]))

    thread = max(as_json("vcpu", "report", "-i", slow_disk)["threads"],
                 key=lambda t: t["running_ns"])
    row = page.rows("threads")[0]
    assert (row["Thread"], number(row["running"])) == (
        thread["thread"], share(thread["running_ns"], thread["wall_ns"]))

    report = as_json("report", "--off-cpu=blocked,sleeping", "--no-children", "-i", slow_disk)
    longest = max((row for event in report["events"] for row in event["rows"]),
                  key=lambda row: row["period"])
    assert page.rows("waiting-functions")[0]["Function"] == longest["symbol"]
    assert "[blocked]" in page.texts("#waits .frame")


def test_a_migration_has_its_rounds_and_a_span_has_those_that_overlap_it(page, tmp_path):
    path = from_the_lab(tmp_path, "throttled-migration")
    page.open("-i", path)
    report = as_json("memory", "report", "-i", path)
    assert "Migration" in page.texts("#timeline h3")
    assert [row["State"] for row in page.rows("migrations")] == [
        row["state"] for row in report["migrations"]]
    assert [number(row["Faults"]) for row in page.rows("rounds")] == [
        row["faults"] for row in report["rounds"][:6]]
    span = page.choose_span(1, 1.1)
    assert [number(row["Round"]) for row in page.rows("rounds")] == [
        row["round"] for row in as_json("memory", "report", "-i", path, *span)["rounds"]]
    assert "whole migration or round" in page.texts("#migration .hint")[0]


# ---- Choosing a VM ----

def test_choosing_a_vm_filters_every_section(two_vms):
    two_vms.choose("qemu:200")
    assert two_vms.texts("#exits tbody td:first-child") == ["io"]
    assert two_vms.texts(".frame") == ["qemu:200", "CPU 0/KVM", "[cut]", "idle"]
    assert two_vms.texts("#flame .total")[0].startswith("4 samples of cpu-clock.")
    assert [row["Function"] for row in two_vms.rows("functions")] == ["idle"]
    assert len(two_vms.texts("#warnings li")) == 1


def test_the_causes_are_those_of_the_chosen_vm(page):
    page.open("-i", FULL)
    assert page.texts("#why h3") == ["web", "db"]
    page.choose("db")
    assert page.texts("#why h3") == ["db"]
    assert page.texts("#why strong") == ["steal, 22%: web vCPU 1"]
    assert {row["Victim"] for row in page.rows("steal")} == {"db vCPU 0"}


def test_a_healthy_vm_has_no_findings_of_others(page, tmp_path):
    rec = Schedule()
    rec.vm(100, "robbed")
    rec.vm(200, "healthy")
    rec.enter(0, 101)
    rec.enter(0, 201, cpu=1)
    rec.leave(1, 201, cpu=1, halt=True)
    rec.switch(1, 201, 0, cpu=1, sleeps=True)
    rec.leave(10, 101)
    rec.switch(10, 101, 700)
    rec.switch(90, 700, 101)
    rec.enter(100, 101)
    page.open("-i", rec.save(tmp_path))
    assert page.texts("#why h3") == ["robbed"]
    page.choose("healthy")
    assert "robbed" not in page.one("main").text


@pytest.mark.parametrize("second_pid, labels", [(200, ["a:100", "a:200"]), (100, ["a", "a#2"])])
def test_vms_of_one_name_are_chosen_apart(page, tmp_path, second_pid, labels):
    rec = Schedule()
    clock = rec.event()
    for pid, start, exits in [(100, 0, 5), (second_pid, 10, 7)]:
        rec.fork(pid, pid, 1, rec.ns(start))
        rec.fork(pid, pid + 1, pid, rec.ns(start))
        rec.vm(pid, "a", start + 1, at=start)
        rec.enter(start + 0.5, pid + 1)
        for now in range(start + 1, start + 1 + exits):
            rec.sample(clock, rec.ns(now), pid, pid + 1, mode=GUEST_KERNEL)
            rec.leave(now, pid + 1)
            rec.enter(now + 0.5, pid + 1)
    page.open("-i", rec.save(tmp_path))
    for label, exits in zip(labels, "57"):
        page.choose(label)
        assert page.texts("#exits tbody td:nth-child(2)") == [exits]
        assert page.texts("#budget tbody td:first-child") == page.texts(".frame")[:1] == [label]


def test_a_vm_named_host_does_not_get_the_samples_of_the_host(page, tmp_path):
    rec = Profile(["outside", "inside"], vms=[10])
    rec.chunk(VM, "iIQ5s5s", 10, 0, 1, b"host", b"qemu")
    rec.hit("outside", 3).hit("inside", 2, pid=10)
    page.open("--host", *rec.options(tmp_path))
    page.choose("host:10")
    assert [row["Function"] for row in page.rows("functions")] == ["inside"]


def test_the_choice_and_its_numbers_outlast_back_and_a_reload(two_vms):
    two_vms.choose("qemu:200")
    two_vms.browser.get("about:blank")
    for move in (two_vms.browser.back, two_vms.browser.refresh):
        move()
        assert two_vms.texts("#vm :checked") == ["qemu:200"]
        assert two_vms.texts("#exits tbody td:first-child") == ["io"]


# ---- Choosing a span ----

@pytest.mark.parametrize("by_touch", [False, True])
def test_a_drag_across_the_timeline_chooses_a_span(page, by_touch):
    page.emulate(380 if by_touch else None, touch=by_touch)
    page.open("-i", FULL)
    whole, (end,) = page.rows("exits"), page.each("#to", "Number(it.value)")
    if by_touch:
        page.touch(page.one("#timeline svg"), 0.25, 0.4, 0.5)
    else:
        page.drag(page.one("#timeline svg"), 0.5, 0.25)
    assert page.each("#from, #to", "Number(it.value)") == pytest.approx(
        [end / 4, end / 2], abs=end / 64)
    assert page.rows("exits")[0]["Count"] != whole[0]["Count"]
    page.one("#all-time").click()
    assert page.rows("exits") == whole


def test_a_span_has_the_figures_of_the_reports_for_that_time(page):
    page.open("-i", FULL)
    (end,) = page.each("#to", "Number(it.value)")
    selection = ["-i", FULL, *page.choose_span(end / 4, end / 2)]
    assert_figures_of_reports(page, selection)
    page.choose("db")
    assert_figures_of_reports(page, [*selection, "--vm", "db"])


def assert_figures_of_reports(page, selection):
    budget = as_json("vcpu", "report", *selection)
    assert {(row["VM"], int(row["vCPU"])): (number(row["guest"]), number(row["steal"]))
            for row in page.rows("vcpus")} == {
        (row["vm"], row["vcpu"]): (share(row["guest_ns"], row["wall_ns"]),
                                   share(row["steal_ns"], row["wall_ns"]))
        for row in budget["vcpus"]}
    row, worst = page.rows("steal")[0], budget["steal"][0]
    assert (row["Victim"], row["Culprit"], number(row["Time"])) == (
        worst["victim"], worst["culprit"], rounded(worst["time_ns"]))
    assert {row["Reason"]: (number(row["Count"]), number(row["Time"]), number(row["Max"]))
            for row in page.rows("exits")} == {
        row["name"]: (row["count"], rounded(row["time_ns"]), rounded(row["max_ns"]))
        for row in as_json("stat", "report", *selection)["rows"]}

    own = Counter()
    for line in kvmscope("export", "--format", "folded", *selection).stdout.splitlines():
        name, samples = line.split(";")[-1].rsplit(" ", 1)
        own[name] += int(samples)
    assert page.texts("#flame .total")[0].startswith(f"{sum(own.values())} samples")
    for row in page.rows("functions"):
        assert number(row["Own"]) == share(own[row["Function"]], sum(own.values()))


def test_devices_threads_and_waits_follow_a_span(page, slow_disk):
    page.open("-i", slow_disk)
    selection = ["-i", slow_disk, *page.choose_span(1, 3)]
    disk = max(as_json("io", "report", *selection)["devices"], key=lambda row: row["requests"])
    assert number(page.rows("devices")[0]["Requests"]) == pytest.approx(disk["requests"], abs=1)
    thread = max(as_json("vcpu", "report", *selection)["threads"], key=lambda t: t["running_ns"])
    assert number(page.rows("threads")[0]["running"]) == share(
        thread["running_ns"], thread["wall_ns"])
    folded = kvmscope("export", "--format", "folded", "--off-cpu", *selection).stdout
    assert number(re.search("waited for (.*) in all", page.texts("#waits .total")[0])[1]) == (
        rounded(1000 * sum(int(line.split()[-1]) for line in folded.splitlines())))


def test_memory_is_on_the_timeline_and_follows_a_span(page, tmp_path):
    path = from_the_lab(tmp_path, "slow-swap")
    page.open("-i", path)
    assert {"vCPU time in faults", "Memory on the host"} <= set(page.texts("#timeline h3"))
    worst, row = as_json("memory", "report", "-i", path)["faults"][0], page.rows("faults")[0]
    assert (row["Cause"], number(row["Faults"])) == ("swap-in", worst["count"])
    assert number(page.rows("sizes")[0]["Peak in swap"]) > 100 * 2**20

    faults = as_json("memory", "report", "-i", path, *page.choose_span(0.5, 1))["faults"]
    assert sum(number(row["Faults"]) for row in page.rows("faults")) == pytest.approx(
        sum(row["count"] for row in faults), abs=2)


def test_each_section_follows_a_span_or_says_that_it_does_not(page, slow_disk):
    page.open("-i", slow_disk)
    page.type("#from", "1\n")
    scopes = dict(page.each("section:has(.scope)", "[it.id, it.querySelector('.scope').innerText]"))
    assert set(page.sections()) - set(scopes) <= {"warnings"}
    assert [name for name, scope in scopes.items() if " s to " not in scope] == ["why"]
    assert page.each(".whole", "it.parentNode.id") == ["why"]
    assert "not the chosen span" in page.texts(".whole")[0]
    assert "p99" not in page.rows("exits")[0] and "Busy" not in page.rows("devices")[0]


def test_a_cause_tells_its_figure_in_the_span(page, tmp_path):
    page.open("-i", robbed("db").save(tmp_path))
    assert not page.all(".in-span")
    page.choose_span(0, 0.02)
    assert page.texts(".in-span") == [
        "From 0 s to 0.02 s, vCPU 0 waits for a CPU 50.0% of the time."]
    command = page.texts("#why .whole code")[0].split()
    [vm] = as_json(*command[1:], cwd=tmp_path)["vms"]
    assert vm["vm"] == "db"


def test_causes_in_memory_tell_their_figures_in_the_span(page, tmp_path):
    scene = Scene()
    scene.faults(0, 25, 1)
    scene.reading(50, major=25, swapped=MIB, swap_ins=25)
    scene.pressure(100, 40)
    scene.tick(100)
    page.open("-i", scene.save(tmp_path))
    page.choose_span(0.06, 0.1)
    assert sorted(text.split(", ")[1] for text in page.texts(".in-span")) == [
        "its tasks wait for memory 40.0% of the time.", "no vCPU has a swap-in fault."]
    page.choose_span(0.01, 0.03)
    assert "vCPU 0 loses 50.0% of its time to swap-in faults." in " ".join(page.texts(".in-span"))


def test_faults_from_a_file_count_as_first_touches_in_a_span_too(page, tmp_path):
    scene = Scene()
    scene.faults(0, 25, 1)
    scene.reading(50, major=25)
    scene.tick(100)
    page.open("-i", scene.save(tmp_path))
    page.choose_span(0.01, 0.03)
    assert page.texts(".in-span")[0].endswith("loses 50.0% of its time to first-touch faults.")

    scene = Scene()
    migrate(scene)
    scene.tick(250)
    page.open("-i", scene.save(tmp_path))
    page.choose_span(0, 0.04)
    assert page.texts(".in-span")[0].endswith("a migration is under way 75.0% of the time.")


def test_a_slow_disk_and_its_thread_tell_their_figures_in_the_span(page, slow_disk, tmp_path):
    page.open("-i", slow_disk)
    page.choose_span(1, 2)
    assert page.texts(".in-span")[0].endswith(
        "{Device} completes {Per second} requests a second, which take {Latency} each.".format_map(
            page.rows("devices")[0]))
    page.open("-i", from_the_lab(tmp_path, "saturated-iothread"))
    page.choose_span(0.5, 1)
    assert "{Thread} runs {running} of the time, and waits for a CPU {steal}.".format_map(
        page.rows("threads")[0]) in " ".join(page.texts(".in-span"))


def test_a_large_host_stays_small_and_says_what_cannot_follow_a_span(page, tmp_path):
    """Each of 1,500 VMs has a long exit in each eighth of a second. One more has one."""
    rec = X86Exits()
    rec.exits(9000, 9001, 0, [(0x72, 100)], time=100)
    for step in range(16):
        for pid in range(1000, 4000, 2):
            rec.exits(pid, pid + 1, 0, [(0x72, 60_000_000)], time=pid + step * 125_000_000)
    page.open("-i", rec.save(tmp_path))
    assert page.path.stat().st_size < 5_000_000
    whole = page.rows("exits")
    page.choose_span(0.5, 1)
    assert page.rows("exits") == whole
    assert "not the chosen span" in page.texts("#exits .whole")[0]
    assert " s to " not in page.texts("#exits .scope")[0]

    page.run("document.querySelector('#vm').selectedIndex = 1501;"
             "document.querySelector('#vm').onchange()")
    assert page.rows("exits") == [] and "No exit" not in page.texts("#exits")[0]
    assert "only the largest rows" in page.texts("#exits .hint")[0]


# ---- The flame graph ----

def test_a_click_zooms_and_the_button_goes_back(two_vms):
    whole = two_vms.named(".frame", "all").size["width"]
    assert two_vms.named(".frame", "ioctl").size["width"] == pytest.approx(whole * 3 / 16, abs=2)
    two_vms.named(".frame", "ioctl").click()
    assert two_vms.texts(".frame") == ["all", "qemu:100", "CPU 0/KVM", "[cut]", "ioctl",
                                       "run_vcpu"]
    assert two_vms.named(".frame", "run_vcpu").size["width"] == pytest.approx(whole, abs=2)
    two_vms.one(".reset").click()
    assert "idle" in two_vms.texts(".frame")


def test_the_keyboard_alone_reaches_a_frame_shows_its_tip_and_zooms(two_vms):
    two_vms.one(".search").send_keys(Keys.TAB)
    assert two_vms.texts(".frame:focus") == ["all"]
    two_vms.press(Keys.DOWN, Keys.RIGHT)
    assert two_vms.one("#tip").text == "qemu:200\n4 samples, 25.0% of all samples"
    two_vms.press(Keys.ENTER, Keys.DOWN)
    assert two_vms.texts(".frame") == ["all", "qemu:200", "CPU 0/KVM", "[cut]", "idle"]
    assert two_vms.texts(".frame:focus") == ["CPU 0/KVM"]
    two_vms.press(Keys.ESCAPE)
    assert "hash" in two_vms.texts(".frame")


def test_a_tap_shows_a_tip_and_zooms(page, tmp_path):
    page.emulate(380, touch=True)
    page.open(*small_profile(tmp_path))
    page.touch(page.named(".frame", "hash"), 0.5)
    wait_until(lambda: "idle" not in page.texts(".frame"))
    assert page.one("#tip").text.startswith("hash\nguest kernel: 6 samples, 46.2% of all samples")


def test_search_marks_frames_and_counts_nested_matches_once(two_vms):
    two_vms.type(".search", "L")
    assert set(two_vms.texts(".frame.match")) == {"ioctl", "idle"}
    two_vms.type(".search", "hash ")
    assert two_vms.texts(".matched") == ["Matches: 37.5% of all samples"]
    two_vms.type(".search", "cp")
    assert two_vms.texts(".matched") == ["Matches: 100.0% of all samples"]


def test_a_search_for_a_caller_of_the_zoomed_frame_matches_all_of_it(two_vms):
    two_vms.named(".frame", "run_vcpu").click()
    two_vms.type(".search", "ioctl")
    assert two_vms.texts(".matched") == ["Matches: 18.8% of all samples, 100.0% of run_vcpu"]


def test_top_functions_have_their_own_share_and_follow_the_zoom(two_vms):
    def shares():
        return [(row["Function"], row["Own"], row["With callees"])
                for row in two_vms.rows("functions")]
    assert shares()[0] == ("hash", "37.5%", "37.5%") and ("ioctl", "0.0%", "18.8%") in shares()
    two_vms.named(".frame", "ioctl").click()
    assert shares() == [("run_vcpu", "100.0%", "100.0%"), ("ioctl", "0.0%", "100.0%")]
    assert two_vms.texts("#flame h3") == ["Top functions, as shares of the 3 samples of ioctl"]


def test_a_function_whose_frames_are_all_too_narrow_to_keep_is_still_the_top_one(page, tmp_path):
    """`lock` has one sample under each of 9,000 callers, and `wide` has 1,000 in one frame."""
    rec = Recording()
    event = rec.event(extra=CALLCHAIN)
    rec.kernel(-1, TEXT, 0x1000000)
    for count in range(10_000):
        chain = (at(0), at(2 + count)) if count < 9000 else (at(1),)
        rec.sample(event, 10**5 * (count + 1), 7, ip=chain[0], mode=KERNEL,
                   chain=(2**64 - 128, *chain))
    names = ["lock", "wide", *(f"caller{count}" for count in range(9000))]
    page.open("--host", "-i", rec.save(tmp_path), "--kallsyms",
              write(tmp_path / "kallsyms", kallsyms(TEXT, names, 0x1000000)))
    assert "lock" not in page.texts(".frame") and "left out" in page.texts("#flame .total")[0]
    assert [(row["Function"], row["Own"]) for row in page.rows("functions")[:2]] == [
        ("lock", "90.0%"), ("wide", "10.0%")]


def luminance(colour):
    parts = [int(part) / 255 for part in re.fullmatch(r"rgb\((.*)\)", colour)[1].split(",")]
    return sum(weight * (part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4)
               for weight, part in zip((0.2126, 0.7152, 0.0722), parts))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_labels_stay_legible_in_a_search(two_vms, scheme):
    two_vms.emulate(scheme=scheme)
    two_vms.type(".search", "hash")
    styles = two_vms.each(".frame", "['opacity', 'color', 'backgroundColor']"
                                    ".map((name) => getComputedStyle(it)[name])")
    assert len({background for _, _, background in styles}) == 2
    for opacity, *colours in styles:
        dark, light = sorted(map(luminance, colours))
        assert opacity == "1" and (light + 0.05) / (dark + 0.05) >= 4.5


def test_the_svg_zooms_and_searches_by_itself(page, tmp_path):
    page.path = tmp_path / "flame.svg"
    page.open("--host", *small_profile(tmp_path))
    labels = "g[data-at]:not([style*=none]) text"
    page.named(labels, "ioctl").click()
    assert page.texts(labels) == ["qemu:100", "CPU 0/KVM", "[cut]", "ioctl", "run_vcpu"]
    assert len(set(page.each(labels, "it.parentNode.querySelector('rect').getBBox().width"))) == 1
    assert page.texts("#summary") == ["ioctl: 18.8% of all"]
    page.type("input", "IOCTL ")
    assert page.texts("#summary") == ["Matches: 18.8% of all, 100.0% of ioctl"]
    page.one("button").click()
    assert "idle" in page.texts(labels)


def test_hostile_names_stay_text_in_the_svg(page, tmp_path):
    page.path = tmp_path / "flame.svg"
    page.open(*hostile_names(tmp_path))
    assert "</script><b>" in page.texts("g[data-at] text")
    assert len(page.all("script")) == 1 and not page.all("b")


# ---- Narrow windows ----

@pytest.mark.parametrize("width", [700, 380])
def test_steal_stays_in_view_and_long_names_stay_distinct(page, tmp_path, width):
    names = [f"production_frankfurt_payments_database_replica_00{end}" for end in "12"]
    rec = Schedule()
    clock = rec.event()
    for cpu, (pid, name) in enumerate(zip((100, 200), names)):
        rec.vm(pid, name)
        rec.enter(0, pid + 1, cpu)
        rec.sample(clock, rec.ns(5), pid, pid + 1, cpu, mode=GUEST_KERNEL)
        rec.leave(10, pid + 1, cpu)
        rec.switch(11, pid + 1, 700 + cpu, cpu)
        rec.switch(50, 700 + cpu, pid + 1, cpu)
        rec.enter(60, pid + 1, cpu)
    page.emulate(width)
    page.open("-i", rec.save(tmp_path))
    assert page.named("#budget th", "steal").is_displayed()
    assert sorted(row["VM"] for row in page.rows("vcpus")) == names
    assert set(page.each("html, .table, td", "it.scrollWidth <= it.clientWidth")) == {True}
    assert [text[-3:] for text in page.texts(".frame") if text.startswith("prod")] == ["001", "002"]


def test_a_phone_shows_the_part_that_costs_a_vcpu_most(page, tmp_path):
    scene = Scene()
    scene.interrupt(10)
    scene.tick(100)
    page.emulate(380)
    page.open("-i", scene.save(tmp_path))
    assert page.named("#budget th", "blocked").is_displayed()


def test_a_full_recording_fills_the_page_also_in_the_dark_and_on_a_phone(page, slow_disk):
    page.open("-i", slow_disk)
    assert page.sections() == ["why", "timeline", "budget", "steal", "threads", "exits", "devices",
                               "memory", "migration", "flame", "waits"]
    light_ink = page.one("body").value_of_css_property("color")
    page.emulate(380, "dark")
    assert page.one("body").value_of_css_property("color") != light_ink
    assert set(page.each("html, .table", "it.scrollWidth <= it.clientWidth")) == {True}
