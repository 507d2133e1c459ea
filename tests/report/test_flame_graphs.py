"""The SVG flame graph in Chromium, and the speedscope file in speedscope."""

import base64
import json
import xml.etree.ElementTree

import pytest
from browser import Page, bytes_under, shows_size, stacks_of
from harness import MIB, ROOT, report
from recorded import HOSTILE_SHOWN
from selenium.webdriver import ActionChains, Keys
from timeouts import wait_for

SPEEDSCOPE = ROOT / "node_modules/speedscope/dist/release/index.html"
SVG = "{http://www.w3.org/2000/svg}"


def stacks_in_svg(text):
    """Rebuilds the stacks from the frames, which come in depth-first order."""
    stacks, open_frames = {}, []
    for frame in xml.etree.ElementTree.fromstring(text).iterfind(f"{SVG}svg"):
        open_frames = [it for it in open_frames if it[0] < int(frame.get("y"))]
        parent = open_frames[-1][1] if open_frames else ()
        names, size = (*parent, frame.find(f"{SVG}text").text), int(frame.get("data-bytes"))
        stacks[names], stacks[parent] = size, stacks.get(parent, 0) - size
        open_frames.append((int(frame.get("y")), names))
    return {names[1:]: size for names, size in stacks.items() if size > 0}


def stacks_in_speedscope(text):
    document = json.loads(text)
    [profile], names = document["profiles"], [frame["name"] for frame in document["shared"]["frames"]]
    assert profile["endValue"] == sum(profile["weights"])
    return [
        ([names[i] for i in sample], size)
        for sample, size in zip(profile["samples"], profile["weights"], strict=True)
    ]


@pytest.mark.parametrize(
    "view", ["live", "alloc", "peak", "holders", "gpu", "gpu-alloc", "gpu-peak", "gpu-oom"]
)
def test_both_formats_have_the_folded_stacks_of_each_view(request, view):
    recording = request.getfixturevalue("gpu_trainer" if "gpu" in view else "scanned_trainer")
    arguments = recording.directory, "--view", view
    stacks, summed = stacks_of(*arguments), {}
    for frames, size in stacks:
        summed[tuple(frames)] = summed.get(tuple(frames), 0) + size
    assert stacks and stacks_in_speedscope(report(*arguments, "-f", "speedscope")) == stacks
    assert stacks_in_svg(report(*arguments, "-f", "svg")) == summed


def test_a_run_writes_both_by_their_extensions(lab):
    for name, read in (
        ("heap.svg", lambda text: stacks_in_svg(text).items()),
        ("heap.speedscope.json", stacks_in_speedscope),
    ):
        lab.profile("def work(): kept.append(libc.malloc(64 * MIB))", "-o", lab.directory / name)
        assert bytes_under(read((lab.directory / name).read_text()), "work (", "[malloc]") == pytest.approx(
            64 * MIB, rel=0.01
        )


def test_beyond_its_limit_the_svg_merges_the_smallest_frames(lab):
    source = "def work():\n for i in range(6000): kept.append(eval('\\n' * i + 'libc.malloc(9000 + i)'))"
    lab.profile(source, "--sample", "1", "--no-scan", "-o", lab.directory / "heap.pb.gz")
    stacks = stacks_in_svg(report(lab.directory / "heap.pb.gz", "-f", "svg")).items()
    assert bytes_under(stacks) == bytes_under(stacks_of(lab.directory / "heap.pb.gz"))
    assert bytes_under(stacks, "[smaller frames]") > 0


def open_svg(browser, path, *arguments):
    page = Page(browser, path)
    report(*arguments, "-o", path)
    page.visit(path.as_uri())
    return page


def test_the_svg_zooms_and_searches(browser, tmp_path, trainer):
    page, stacks = open_svg(browser, tmp_path / "heap.svg", trainer.directory), stacks_of(trainer.directory)

    def share(name):
        frame = page.with_text(".frame", name)
        return (
            0 if frame.get_attribute("display") == "none" else float(frame.get_attribute("width")[:-1]) / 100
        )

    assert share("checkpoint (") == pytest.approx(bytes_under(stacks, "checkpoint (") / bytes_under(stacks))
    ActionChains(browser).click(page.one("input")).send_keys("[MALLOC").perform()
    assert shows_size(page.text(".status"), bytes_under(stacks, "[malloc]"))
    page.with_text(".frame text", "checkpoint (").click()
    assert share("checkpoint (") == 1 and share("remember (") == 0
    assert shows_size(
        page.text(".status").split("matching")[1], bytes_under(stacks, "checkpoint (", "[malloc]")
    )
    ActionChains(browser).send_keys(Keys.ESCAPE).perform()
    assert share("remember (") > 0.1
    assert browser.get_log("browser") == [] and page.requests() == [page.path.as_uri()]


def test_hostile_names_stay_text_in_the_svg(browser, tmp_path, hostile):
    page = open_svg(browser, tmp_path / "heap.svg", hostile.directory)
    assert any(text.startswith(HOSTILE_SHOWN.replace(";", r"\x3b")) for text in page.texts(".frame text"))
    assert not page.all("img") and len(page.all("script")) == 1 and browser.get_log("browser") == []


def test_speedscope_opens_the_file(browser, tmp_path, trainer):
    """This hands the file over as speedscope's own command does."""
    encoded = base64.b64encode(report(trainer.directory, "-f", "speedscope").encode()).decode()
    (tmp_path / "load.js").write_text(f'speedscope.loadFileFromBase64("heap.speedscope.json", "{encoded}")')
    page = Page(browser, None)
    page.visit(f"{SPEEDSCOPE.as_uri()}#localProfilePath={tmp_path}/load.js&view=sandwich")
    row = wait_for(
        lambda: next((it for it in page.texts("tr") if "remember (" in it), None), "speedscope's table"
    )
    assert "target.py (CPython 3.11): memory gained and still held" in browser.title
    assert shows_size(row.replace("MB", "MiB"), bytes_under(stacks_of(trainer.directory), "remember ("))
