"""The HTML page, in headless Chromium."""
import json

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from support.exports import HOSTILE, hostile_names, small_profile
from support.recording import GUEST_KERNEL, X86Exits
from support.scheduling import Schedule
from support.tool import FIXTURES, as_json, kvmscope


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    for flag in ("--headless=new", "--no-sandbox", "--disable-dev-shm-usage",
                 "--window-size=1280,900", "--disable-background-networking"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    driver = webdriver.Chrome(service=Service("/usr/bin/chromedriver"), options=options)
    yield driver
    driver.quit()


class Page:
    def __init__(self, browser, path):
        self.browser, self.path = browser, path

    def open(self, *args):
        kvmscope("export", *args, "-o", self.path)
        self.browser.get_log("performance")
        self.browser.get(self.path.as_uri())

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        return [found.get_property("textContent") for found in self.all(selector)]

    def named(self, selector, text):
        return self.all(selector)[self.texts(selector).index(text)]

    def choose(self, vm):
        Select(self.all("#vm")[0]).select_by_visible_text(vm)

    def sections(self):
        return [found.get_property("id") for found in self.all("section") if found.is_displayed()]


@pytest.fixture
def page(browser, tmp_path):
    """Whatever a test does, the page writes nothing to the console and asks for nothing."""
    page = Page(browser, tmp_path / "page.html")
    yield page
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    assert [event["params"]["request"]["url"] for event in events
            if event["method"] == "Network.requestWillBeSent"
            and event["params"]["documentURL"] == page.path.as_uri()] == [page.path.as_uri()]


@pytest.fixture
def two_vms(page, tmp_path):
    rec = X86Exits()
    rec.exits(100, 101, 0, [(0x72, 1000)] * 5 + [(0x78, 90_000)])
    rec.exits(200, 201, 0, [(0x7b, 3000)] * 2, cpu=1)
    page.open("--host", *small_profile(tmp_path, rec))
    return page


def test_it_shows_what_the_recording_holds(two_vms):
    assert two_vms.sections() == ["why", "warnings", "timeline", "exits", "flame"]
    assert [text.split(":")[0] for text in two_vms.texts("#warnings li")] == [
        "unchecked names for the kernel of VM qemu"] * 2
    assert two_vms.texts("#exits tbody tr:first-child td")[:3] == ["cpuid", "5", "5 \u00b5s"]


def test_it_states_the_share_of_cut_stacks(two_vms):
    assert "100.0% of the stacks end before" in two_vms.texts("#flame .hint")[0]


def test_a_click_zooms_and_the_button_goes_back(two_vms):
    whole = two_vms.named(".frame", "all").size["width"]
    assert two_vms.named(".frame", "ioctl").size["width"] == pytest.approx(whole * 3 / 16, abs=2)
    two_vms.named(".frame", "ioctl").click()
    assert two_vms.texts(".frame") == ["all", "qemu:100", "CPU 0/KVM", "[cut]", "ioctl",
                                       "run_vcpu"]
    assert two_vms.named(".frame", "run_vcpu").size["width"] == pytest.approx(whole, abs=2)
    two_vms.all("#reset")[0].click()
    assert "idle" in two_vms.texts(".frame")


def test_search_marks_frames_and_counts_nested_matches_once(two_vms):
    two_vms.all("#search")[0].send_keys("L")
    assert set(two_vms.texts(".frame.match")) == {"all", "ioctl", "idle"}
    two_vms.all("#search")[0].clear()
    two_vms.all("#search")[0].send_keys("hash")
    assert two_vms.texts("#matched") == ["37.5% match"]
    two_vms.all("#search")[0].clear()
    two_vms.all("#search")[0].send_keys("cp")
    assert two_vms.texts("#matched") == ["100.0% match"]


def test_a_heading_sorts_and_a_second_click_reverses(two_vms):
    reasons = "#exits tbody td:first-child"
    assert two_vms.texts(reasons) == ["cpuid", "io", "hlt"]
    two_vms.named("#exits th button", "Time").click()
    assert two_vms.texts(reasons) == ["hlt", "io", "cpuid"]
    two_vms.named("#exits th button", "Time").click()
    assert two_vms.texts(reasons) == ["cpuid", "io", "hlt"]


def test_choosing_a_vm_filters_every_section(two_vms):
    two_vms.choose("qemu:200")
    assert two_vms.texts("#exits tbody td:first-child") == ["io"]
    assert two_vms.texts(".frame") == ["qemu:200", "CPU 0/KVM", "[cut]", "idle"]


@pytest.mark.parametrize("second_pid, labels", [(200, ["a:100", "a:200"]), (100, ["a", "a#2"])])
def test_vms_of_one_name_are_chosen_apart(page, tmp_path, second_pid, labels):
    rec = Schedule()
    clock = rec.event()
    for pid, start, exits in [(100, 0, 5), (second_pid, 10, 7)]:
        rec.fork(pid, pid, 1, rec.ns(start))
        rec.fork(pid, pid + 1, pid, rec.ns(start))
        rec.vm(pid, "a", start + 1, at=start)
        rec.enter(start + 0.5, pid + 1)
        for at in range(start + 1, start + 1 + exits):
            rec.sample(clock, rec.ns(at), pid, pid + 1, mode=GUEST_KERNEL)
            rec.leave(at, pid + 1)
            rec.enter(at + 0.5, pid + 1)
    page.open("-i", rec.save(tmp_path))
    for label, exits in zip(labels, "57"):
        page.choose(label)
        assert page.texts("#exits tbody td:nth-child(2)") == [exits]
        assert page.texts("#budget tbody td:first-child") == page.texts(".frame")[:1] == [label]


@pytest.mark.parametrize("exits", [7342, 7352, 7372])
def test_the_last_interval_of_the_timeline_has_the_true_rate(page, tmp_path, exits):
    """An interval is 1,049 us long and has 105 exits. The last has about 2, 12 or 32."""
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


def test_the_causes_are_those_of_the_chosen_vm(page):
    page.open("-i", FIXTURES / "format-1-full.data")
    assert page.texts("#why h3") == ["web", "db"]
    page.choose("db")
    assert page.texts("#why h3") == ["db"]
    assert page.texts("#why strong") == ["steal, 22%: web vCPU 1"]


def test_what_was_not_measured_is_said(two_vms):
    assert any("steal" in line and "sched_switch" in line
               for line in two_vms.texts("#why .unchecked"))


def test_a_full_recording_fills_the_page_also_in_the_dark_and_on_a_phone(page):
    path = FIXTURES / "format-1-full.data"
    page.open("-i", path)
    report = as_json("vcpu", "report", "-i", path)
    assert page.sections() == ["why", "budget", "steal", "timeline", "exits", "flame"]
    assert page.texts("#why .evidence")[0].startswith(report["findings"][0])
    assert len(page.all("#budget tbody tr")) == len(report["vcpus"])
    assert page.texts("#steal tbody tr:first-child td")[1] == report["steal"][0]["culprit"]

    def ink():
        return page.all("body")[0].value_of_css_property("color")
    light_ink, command = ink(), page.browser.execute_cdp_cmd
    command("Emulation.setEmulatedMedia",
            {"features": [{"name": "prefers-color-scheme", "value": "dark"}]})
    command("Emulation.setDeviceMetricsOverride",
            {"width": 380, "height": 800, "deviceScaleFactor": 1, "mobile": False})
    assert ink() != light_ink
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 380
