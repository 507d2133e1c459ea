"""Drives headless Chromium, for the tests of the HTML report and the flame graphs."""

import contextlib
import json
import re
import shutil

from harness import report
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.remote_connection import RemoteConnection
from selenium.webdriver.support.select import Select
from timeouts import TIMEOUT, wait_for

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
)
UNITS = ["B", "KiB", "MiB", "GiB"]


@contextlib.contextmanager
def chromium():
    RemoteConnection.set_timeout(TIMEOUT)
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # Chromium's sandbox does not run as root, and the tests do.
    for flag in [*FLAGS.split(), "--disable-component-update", "--window-size=1200,900", "--no-sandbox"]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        driver.set_page_load_timeout(TIMEOUT)
        driver.set_script_timeout(TIMEOUT)
        yield driver


def shows_size(text, size):
    """Returns whether the first size in the text is `size`, to the digits that are shown."""
    number, decimals, unit = re.search(r"(-?\d+(?:\.(\d+))?) ?(B|[KMG]iB)", text).groups()
    return abs(float(number) - size / 1024 ** UNITS.index(unit)) <= 0.501 * 10 ** -len(decimals or "")


class Page:
    def __init__(self, browser, path):
        self.browser, self.path = browser, path

    def visit(self, url):
        self.browser.get("about:blank")
        self.browser.get_log("performance"), self.browser.get_log("browser")
        self.browser.get(url)

    def open(self, *arguments):
        report(*arguments, "-o", self.path)
        self.visit(self.path.as_uri())
        self.settle()

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def settle(self):
        """Waits until the report shows the choices that are in its URL."""
        script = "return document.body.dataset.drawn === location.hash"
        wait_for(lambda: self.run(script), "the page to be drawn")

    def requests(self):
        events = [json.loads(entry["message"])["message"] for entry in self.browser.get_log("performance")]
        return [
            it["params"]["request"]["url"] for it in events if it["method"] == "Network.requestWillBeSent"
        ]

    def one(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map(it => it.textContent)", selector
        )

    def text(self, selector):
        [text] = self.texts(selector)
        return text

    def with_text(self, selector, text):
        script = """return [...document.querySelectorAll(arguments[0])]
            .find(it => it.textContent.includes(arguments[1]))"""
        element = self.run(script, selector, text)
        assert element, f"no {selector} has {text!r}"
        return element

    def click(self, element):
        self.run("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()
        self.settle()

    def press(self, label, within=""):
        self.click(self.with_text(f"{within} button", label))

    def type(self, selector, keys):
        self.one(selector).send_keys(keys)
        self.settle()

    def choose(self, selector, value):
        Select(self.one(selector)).select_by_value(value)
        self.settle()

    def numbers(self, selector):
        """Returns the exact figures behind the sizes and counts that the elements show."""
        script = "return [...document.querySelectorAll(arguments[0])].map(it => [it.title, it.textContent])"
        numbers = []
        for title, text in self.run(script, selector):
            numbers.append(int(re.sub(r"[^-\d]", "", title) or 0))
            assert "B" not in text or shows_size(text, numbers[-1]), (title, text)
        return numbers

    def number(self, selector):
        [number] = self.numbers(selector)
        return number

    def frame(self, start):
        """Returns the first rectangle of the flame graph whose name starts like this, or None."""
        script = """return [...document.querySelectorAll('#flame g')]
            .find(it => it.getAttribute('name').startsWith(arguments[0]))"""
        group = self.run(script, start)
        return group and group.find_element(By.CSS_SELECTOR, "rect")

    def share_of(self, start):
        part, whole = (
            float(it.get_attribute("width")) if it else 0 for it in map(self.frame, (start, "all"))
        )
        return round(part / whole, 9)

    def is_in_sight(self, element):
        script = """const box = arguments[0].getBoundingClientRect();
            return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)
                === arguments[0]"""
        return self.run(script, element)

    @contextlib.contextmanager
    def emulating(self, width=1200, scheme="light"):
        send = self.browser.execute_cdp_cmd
        send("Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": scheme}]})
        send(
            "Emulation.setDeviceMetricsOverride",
            {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False},
        )
        try:
            yield
        finally:
            send("Emulation.setEmulatedMedia", {"features": []})
            send("Emulation.clearDeviceMetricsOverride", {})


def stacks_of(*arguments):
    """Returns the folded stacks of a report as pairs of a list of frames and bytes."""
    lines = (line.rsplit(" ", 1) for line in report(*arguments, "-f", "folded").splitlines())
    return [(frames.split(";"), int(size)) for frames, size in lines]


def bytes_under(stacks, *texts):
    """Returns the bytes of the stacks that have a frame with each of these texts in it."""
    return sum(
        size for frames, size in stacks if all(any(text in frame for frame in frames) for text in texts)
    )
