"""Headless Chromium, and an export as its reader sees it."""
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from support.tool import kvmscope


def start_browser():
    options = webdriver.ChromeOptions()
    for flag in ("--headless=new", "--no-sandbox", "--disable-dev-shm-usage", "--disable-gpu",
                 "--window-size=1280,900", "--disable-background-networking"):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(service=Service("/usr/bin/chromedriver"), options=options)


class Page:
    def __init__(self, browser, path):
        self.browser, self.path = browser, path
        self.run, self.command = browser.execute_script, browser.execute_cdp_cmd

    def open(self, *args):
        kvmscope("export", *args, "-o", self.path)
        self.browser.get_log("performance")
        self.browser.get(self.path.as_uri())

    def emulate(self, width=None, scheme="light", touch=False):
        self.command("Emulation.setEmulatedMedia",
                     {"features": [{"name": "prefers-color-scheme", "value": scheme}]})
        self.command("Emulation.setTouchEmulationEnabled", {"enabled": touch})
        if width:
            self.command("Emulation.setDeviceMetricsOverride",
                         {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False})
        else:
            self.command("Emulation.clearDeviceMetricsOverride", {})

    def one(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def each(self, selector, expression):
        """Evaluates JavaScript for each element, which it calls `it`."""
        return self.run(
            f"return [...document.querySelectorAll(arguments[0])].map((it) => {expression})",
            selector)

    def texts(self, selector):
        return self.each(selector, "it.textContent")

    def named(self, selector, text):
        return self.all(selector)[self.texts(selector).index(text)]

    def rows(self, table):
        """Each row of a table, by the titles of its columns."""
        titles = self.texts(f".table.{table} th")
        return [dict(zip(titles, cells)) for cells in self.each(
            f".table.{table} tbody tr", "[...it.cells].map((cell) => cell.textContent)")]

    def sections(self):
        """Those that have something to show."""
        return self.each("section:not([hidden], .unmeasured)", "it.id")

    def choose(self, vm):
        Select(self.one("#vm")).select_by_visible_text(vm)

    def type(self, selector, text):
        self.one(selector).send_keys(Keys.CONTROL, "a", Keys.NULL, text)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def choose_span(self, start, end):
        """Returns the span that the page has made of it, as an option for the reports."""
        self.run("""
            document.querySelector("#from").value = arguments[0];
            document.querySelector("#to").value = arguments[1];
            document.querySelector("#to").dispatchEvent(new Event("change"))""", start, end)
        return self.texts("#why .whole code")[0].split()[-2:]

    def point(self, element, across=0.5):
        return self.run("""
            arguments[0].scrollIntoView({ block: "center" });
            const box = arguments[0].getBoundingClientRect();
            return { x: box.left + arguments[1] * box.width, y: box.top + box.height / 2 }""",
                        element, across)

    def drag(self, element, start, end):
        """With the mouse, from one share of the element's width to another."""
        for kind, across in (("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end)):
            self.command("Input.dispatchMouseEvent", {
                "type": kind, "button": "left", "buttons": int(kind != "mouseReleased"),
                "clickCount": 1, **self.point(element, across)})

    def touch(self, element, *places):
        """Puts a finger on the first place, moves it through the others, and lifts it."""
        for number, point in enumerate([self.point(element, across) for across in places]):
            self.command("Input.dispatchTouchEvent",
                         {"type": "touchMove" if number else "touchStart", "touchPoints": [point]})
        self.command("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
