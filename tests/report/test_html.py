"""The HTML report, in headless Chromium."""

import json
import re
import shutil

import pytest
from cgroups import inside
from harness import ROOT, report
from leaking import running
from recorded import HOSTILE_SHOWN
from resource_jobs import IMPORTS, JOBS, PRIVATE_SHM
from scans import scan
from selenium import webdriver
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.remote_connection import RemoteConnection
from timeouts import TIMEOUT, wait_for

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
)


@pytest.fixture(scope="module")
def browser():
    RemoteConnection.set_timeout(TIMEOUT)
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # Chromium's sandbox does not run as root, and the tests do.
    for flag in [*FLAGS.split(), "--disable-component-update", "--window-size=1200,2400", "--no-sandbox"]:
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(service=Service(shutil.which("chromedriver")), options=options) as driver:
        driver.set_page_load_timeout(TIMEOUT)
        driver.set_script_timeout(TIMEOUT)
        yield driver


class Page:
    def __init__(self, browser, path):
        self.browser, self.path = browser, path

    def open(self, *arguments):
        report(*arguments, "-o", self.path)
        self.browser.get("about:blank")
        self.browser.get_log("performance")
        self.browser.get(self.path.as_uri())

    def one(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(it => it.textContent)"
        return self.browser.execute_script(script, selector)

    def press(self, label):
        self.browser.find_element(By.XPATH, f"//button[starts-with(., '{label}')]").click()

    def share_of(self, function):
        """Returns the width of the function's frame, as a share of the flame graph."""
        script = "return +document.querySelector(arguments[0])?.getAttribute('width')"
        part, whole = (
            self.browser.execute_script(script, f"#flame g[name^='{name}'] rect")
            for name in (f"{function} (", "all")
        )
        return part / whole if part and whole else 0


@pytest.fixture
def page(browser, tmp_path):
    page = Page(browser, tmp_path / "heap.html")
    yield page
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = [
        event["params"]["request"]["url"]
        for event in events
        if event["method"] == "Network.requestWillBeSent"
    ]
    assert requests == [page.path.as_uri()]


def test_the_leaks_come_first_then_the_verdicts_and_the_timeline(page, trainer):
    page.open(trainer.directory)
    result = trainer.result
    assert page.texts("h1, #outlook, section:not([hidden]) h2") == [
        result["headline"],
        result["outlook"],
        "Leaks",
        "Verdicts",
        "Memory gained over time",
        *["What the cgroup counts"] * bool(result["cgroups"]),
        "Holders: the variables that keep memory alive",
        "Stacks",
        "Lines",
    ]
    assert page.texts(".leak h3")[0].endswith("/s kept") and page.texts(".leak dt")[0] == "kept at"
    assert page.texts(".leak code")[0] == result["leaks"][0]["kept_at"]["source"]
    assert {"growing", "spike", "levelled"} <= set(page.texts("#findings .verdict"))
    if page.one("#all-findings").is_displayed():
        page.press("Show all")
    findings = result["findings"] + result["reclaimable"]
    verdicts = [finding["verdict"].replace("unsure", "inconclusive") for finding in findings]
    assert page.texts("#findings .verdict") == verdicts
    assert page.texts("#findings code") == [finding["source"] for finding in findings if finding["source"]]

    assert f"total memory use{int(result['growth_bytes'] / 2**20 + 0.5)} MiB" in page.texts("#legend")[0]
    assert len(page.texts("#timeline .layer")) >= 2 and page.one("#timeline .kernel").size["height"] > 50
    webdriver.ActionChains(page.browser).move_to_element(page.one("#timeline")).perform()
    assert re.match(r"At [45](\.\d+)? s:", page.texts("#legend")[0])


def test_a_resource_has_its_line_and_the_cgroup_its_timelines(page, lab, cgroups):
    prefix = *inside(cgroups.make("job", limit=1 << 31)), *PRIVATE_SHM, "4g"
    heap = lab.directory / "job.pb.gz"
    lab.attach(running(lab, IMPORTS + JOBS["files"].source, prefix=prefix), "-d", "6", "-o", heap).wait()
    page.open(heap)
    [leak] = page.texts(".leak")
    assert "tmpfs files in /dev/shm/run" in leak and "created at" in leak and "file.write(data)" in leak
    assert any(row.startswith("tmpfs and shared memory") for row in page.texts(".cgroup-part"))
    assert page.one(".cgroup-part path").get_attribute("d") and "limit 2.00 GiB" in page.one("#cgroups").text


def test_the_flame_graph_has_each_view_with_zoom_and_search(page, trainer):
    page.open(trainer.directory)
    for view, function in [("alloc", "hidden_copy"), ("peak", "evaluate"), ("live", "checkpoint")]:
        stacks = [line.rsplit(" ", 1) for line in report(trainer.directory, "--view", view).splitlines()]
        share = sum(int(n) for stack, n in stacks if f"{function} (" in stack) / sum(
            int(n) for _, n in stacks
        )
        page.press(view)
        wait_for(lambda f=function, share=share: abs(page.share_of(f) - share) < 0.001, f"the {view} view")

    page.one("#search").send_keys("CheckPoint (")
    assert f"{share:.1%}" in page.one("#flame-status").text
    assert [
        rect.find_element(By.XPATH, "..").get_attribute("name")[:10]
        for rect in page.browser.find_elements(By.CSS_SELECTOR, "#flame rect[fill*=match]")
    ] == ["checkpoint"]
    page.one("#flame g[name^='checkpoint ('] rect").click()
    wait_for(lambda: page.share_of("checkpoint") == 1 and not page.share_of("remember"), "the zoom")
    page.press("Zoom out")
    wait_for(lambda: page.share_of("remember") > 0.1, "the whole graph")


def test_a_finding_leads_to_its_stacks(page, trainer):
    page.open(trainer.directory)
    page.one(".spike .place").click()
    assert page.texts("#views [aria-pressed=true]") == ["alloc"]
    assert page.one("#search").get_attribute("value").startswith("evaluate (target.py:")


def test_the_table_sorts_and_filters(page, trainer):
    page.open(trainer.directory)
    assert page.texts("#lines tr:first-child td")[1:4] == ["remember", "heap (malloc)", "growing"]
    page.press("Allocated")
    assert page.texts("#lines td:nth-child(2)")[0] == "hidden_copy"
    page.press("Function"), page.press("Function")
    names = [name for name in page.texts("#lines td:nth-child(2)") if name.isalpha()]
    assert len(names) > 2 and names == sorted(names, key=str.lower, reverse=True)
    page.one("#filter").send_keys("spike")
    assert page.texts("#lines td:nth-child(2)") == ["evaluate"]


def test_light_and_dark_follow_the_system_and_the_button(page, trainer):
    def is_dark():
        return int(re.search(r"\d+", page.one("body").value_of_css_property("background-color"))[0]) < 128

    page.open(trainer.directory)
    for scheme in ("light", "dark"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        assert is_dark() == (scheme == "dark")
    page.press("Light or dark")
    assert not is_dark()


def test_hostile_names_stay_text(page, hostile):
    page.open(hostile.directory)
    assert HOSTILE_SHOWN in page.texts(".place span") and HOSTILE_SHOWN in page.texts("#lines td")
    assert r"take() # </script>\x1b[2J\xff\xfe <b>" in page.texts(".finding code")
    wait_for(lambda: any(text.startswith(HOSTILE_SHOWN) for text in page.texts("#flame div")), "the labels")
    assert page.texts("img") == []


def test_holders_are_listed_and_lead_to_their_reference_paths(page, scanned_trainer):
    page.open(scanned_trainer.directory, "--view", "holders")
    names = page.texts("#holders .place")
    assert names == [holder["name"] for holder in scanned_trainer.result["holders"][: len(names)]]
    assert page.texts("#holders .verdict")[:2] == ["growing", "growing"]
    assert "held by target.state.batches" in page.texts(".remedy")
    assert any(HOSTILE_SHOWN.split(";")[0] in text for text in page.texts("#holders small"))
    assert page.texts("img") == []

    page.press("live")
    page.one("#holders .place").click()
    assert page.texts("#views [aria-pressed=true]") == ["holders"]
    share = scanned_trainer.result["holders"][0]["bytes"] / scanned_trainer.result["scan"]["bytes"]
    assert f"{share:.1%}" in page.one("#flame-status").text


def test_one_scan_makes_a_page_of_holders_alone(page, lab):
    found = scan(lab, lab.target("big = b'b' * (8 * MIB)"))
    page.open(found.path)
    shown = [it.text for it in page.browser.find_elements(By.CSS_SELECTOR, "h1, h2") if it.is_displayed()]
    assert shown == [found.info["headline"], "HOLDERS: THE VARIABLES THAT KEEP MEMORY ALIVE", "STACKS"]
    assert page.texts("#views button") == ["holders"] and page.texts("#holders .place")[0] == "target.big"


def test_the_gpus_have_a_section_and_flame_graphs_of_their_own(page, gpu_trainer):
    page.open(gpu_trainer.directory)
    gpu = gpu_trainer.result["gpu"]
    assert page.texts("#gpu-headline, #out-of-memory") == [gpu["headline"], gpu["out_of_memory"]["detail"]]
    assert page.texts("#gpu-findings .place span") == ["remember", "forward", "lookup"]
    assert "log" in page.texts("#findings .place span") and "gpu 1" not in page.texts("#lines td")
    wait_for(lambda: page.share_of("remember") > 0.8 and not page.share_of("log"), "the gpu view")
    page.press("gpu-oom")
    wait_for(lambda: page.share_of("forward") > 0.6, "the moment of the failure")


def test_an_empty_profile_makes_a_page_with_the_licences(page, lab):
    target = lab.target("def idle(): print(0, flush=True), time.sleep(1000)")
    target.call("idle")
    lab.attach(target, "-o", lab.directory / "empty.pb.gz").stop()
    page.open(lab.directory / "empty.pb.gz")
    assert page.one("#flame-status").text == "Nothing was gained and still held."
    licences = [path.read_text() for path in ROOT.glob("third_party/*/LICENSE")]
    assert len(licences) == 2 and all(licence in page.path.read_text() for licence in licences)
