"""The HTML report, in headless Chromium."""

import datetime
import re
import urllib.parse

import pytest
from browser import Page, bytes_under, shows_size, stacks_of
from cgroups import inside
from harness import MIB, ROOT, finding_of, report, report_json
from leaking import running
from recorded import HOSTILE_SHOWN
from resource_jobs import IMPORTS, JOBS, PRIVATE_SHM
from scans import scan
from selenium.webdriver import ActionChains, Keys
from timeouts import wait_for


@pytest.fixture
def page(browser, tmp_path):
    page = Page(browser, tmp_path / "heap.html")
    yield page
    assert browser.get_log("browser") == []
    assert {url.split("#")[0] for url in page.requests()} == {page.path.as_uri()}


def live_total(result):
    return sum(line["live_bytes"] for line in result["lines"]) + result["other_lines_bytes"]


def holder_of(result, name):
    [holder] = [it for it in result["holders"] if it["name"] == name]
    return holder


def test_the_answer_comes_first_and_every_leak_shows_beside_many_caches(page, crowded):
    page.open(crowded.directory)
    result = crowded.result
    assert sum(finding["verdict"] == "levelled" for finding in result["findings"]) >= 8
    assert page.text("h1").startswith("3 leaks, growing by ")
    assert shows_size(page.text("h1"), sum(leak["bytes_per_second"] for leak in result["leaks"]))
    assert page.texts("#headline, #outlook") == [result["headline"], result["outlook"]]
    assert (
        page.texts(".leak h3 b")
        == [leak["holder"] for leak in result["leaks"]]
        == ["database", "data", "far"]
    )
    for leak, text in zip(result["leaks"], page.texts("#leaks .leak"), strict=True):
        assert shows_size(text, leak["bytes_per_second"]) and leak["kept_at"]["source"] in text
    growing = [finding["function"] for finding in result["findings"] if finding["verdict"] == "growing"]
    assert page.texts("#findings .growing .link span") == growing and len(growing) >= 3
    page.press("more", "#more-findings")
    assert len(page.all("#findings .link")) >= len(result["findings"])


def test_a_gpu_leak_is_the_answer(page, gpu_trainer):
    page.open(gpu_trainer.directory)
    gpu = gpu_trainer.result["gpu"]
    [leak] = [finding for finding in gpu["findings"] if finding["verdict"] == "growing"]
    assert page.text("h1").startswith("1 leak of GPU memory") and shows_size(
        page.text("h1"), leak["bytes_per_second"]
    )
    assert page.text("#gpu-headline") == f"{gpu['headline']} {gpu['out_of_memory']['detail']}"
    assert page.number("#total") == live_total(gpu) and not page.share_of("log")
    page.press("remember", "#leaks")
    assert page.number("#total") == leak["live_bytes"]
    page.press("Show all", "#selection")
    page.press("gpu-oom", "#views")
    assert page.share_of("forward") > 0.6


def test_a_run_without_samples_says_so_and_why(page, lab):
    target = lab.target("def idle(): print(0, flush=True), time.sleep(1000)")
    target.call("idle")
    lab.attach(target, "-o", lab.directory / "empty.pb.gz").stop()
    page.open(lab.directory / "empty.pb.gz")
    assert page.text("h1.doubt") == "Nothing was recorded"
    assert "the target allocated nothing while it was watched" in page.text("#why-empty")
    assert "record with -i" in page.text("#range-hint") and not page.one("#from").is_displayed()
    licences = [path.read_text() for path in ROOT.glob("third_party/*/LICENSE")]
    assert len(licences) == 2 and all(licence in page.path.read_text() for licence in licences)


def test_a_finding_a_leak_and_a_line_lead_to_exactly_their_stacks(page, crowded):
    page.open(crowded.directory)
    assert page.number("#total") == live_total(crowded.result)
    wanted = finding_of(crowded.result, "take")
    for section in "#findings", "#leaks", "#lines":
        page.press(f"target.py:{wanted['line']} take", section)
        assert page.number("#total") == wanted["live_bytes"]
        assert page.share_of("take (") == 1 and not page.frame("take_more")
        page.press("Show all", "#selection")


@pytest.mark.alone
def test_a_spike_leads_to_what_it_allocated(page, trainer):
    page.open(trainer.directory)
    page.click(page.one("#findings .spike .link"))
    assert page.texts("#views [aria-pressed=true]") == ["alloc"]
    assert page.number("#total") == finding_of(trainer.result, "evaluate")["alloc_bytes"]


def test_a_deep_stack_is_scrolled_into_sight(page, crowded):
    page.open(crowded.directory)
    page.press("descend", "#findings")
    assert page.number("#total") == finding_of(crowded.result, "descend")["live_bytes"]
    assert len(page.all("#flame g")) > 100 and page.is_in_sight(page.frame("[malloc]"))


def test_every_holder_leads_to_exactly_its_reference_paths(page, crowded):
    page.open(crowded.directory)
    for holder in crowded.result["holders"][:8]:
        page.click(page.all("#holders td .link")[crowded.result["holders"].index(holder)])
        assert page.number("#total") == holder["bytes"], holder["name"]
    page.type("#holders-filter", "target.data")
    assert sorted(page.texts("#holders td .link")) == ["target.data", "target.database"]
    page.click(page.all("#holders td .link")[page.texts("#holders td .link").index("target.data")])
    assert page.number("#total") == holder_of(crowded.result, "target.data")["bytes"]


def test_a_small_holder_is_drawn_and_its_path_can_be_walked(page, crowded):
    page.open(crowded.directory)
    page.choose("#process", "rank 1")
    page.type("#holders-filter", "tiny")
    page.press("target.tiny", "#holders")
    holder = holder_of(crowded.result, "target.tiny")
    assert page.number("#total") == page.number("#holders td.size") == holder["bytes"] / 2
    assert page.share_of("tiny") == 1 and page.is_in_sight(page.frame("tiny"))
    page.press("tiny", "#crumbs")
    assert page.numbers("#steps td.count, #steps td.objects") == [1, holder["objects"] / 2]
    for step in "dict", "list":
        page.press(step, "#steps")
    assert page.texts("#steps td.name") == ["list"] and page.number("#steps td.count") == 300
    page.press("list", "#steps")
    assert page.texts("#steps td.name") == ["float"] and page.numbers("#steps td.count, #steps td.size") == [
        300 * 24,
        300,
    ]
    assert page.texts("#crumbs li")[-4:] == ["tiny", "dict", "list", "list"]


def test_each_view_has_its_stacks_and_a_search_follows_the_zoom(page, crowded):
    page.open(crowded.directory)
    for view in "alloc", "peak", "holders", "live":
        stacks = stacks_of(crowded.directory, "--view", view)
        page.press(view, "#views")
        assert page.number("#total") == bytes_under(stacks)
    page.type("#search", "TAKE_m")
    assert page.number("#matched") == bytes_under(stacks, "take_more")
    assert {text.split()[0] for text in page.texts("#flame .match div")} == {"take_more"}
    process = f"[process target.py, pid {crowded.pid}]"
    assert page.share_of(process) == pytest.approx(bytes_under(stacks, process) / bytes_under(stacks))
    page.click(page.frame(process))
    assert page.number("#zoomed") == bytes_under(stacks, process) and page.share_of(process) == 1
    assert (
        page.number("#matched")
        == bytes_under(stacks, process, "take_more")
        < bytes_under(stacks, "take_more")
    )
    page.click(page.frame("all"))
    assert not page.all("#zoomed")


def test_a_rank_or_a_process_narrows_the_stacks_the_tables_and_the_leaks(page, crowded):
    page.open(crowded.directory)
    stacks = stacks_of(crowded.directory)
    for process in crowded.result["processes"]:
        for choice in f"rank {process['rank']}", process["root"]:
            page.choose("#process", choice)
            assert page.number("#total") == bytes_under(stacks, process["root"])
            assert shows_size(page.text("#lines-total"), bytes_under(stacks, process["root"]))
            assert page.texts(".leak h3 b") == ["database", ["data", "far"][process["rank"]]]
            assert page.text("#other-leaks") == "1 leak is in other processes."
    page.press("Show everything")
    assert page.number("#total") == live_total(crowded.result)


def test_a_time_range_shows_what_report_with_a_base_does(page, crowded):
    page.open(crowded.directory)
    files = crowded.files
    assert len(page.all("#timeline .moment")) == len(files) + 1

    def assert_shows(*arguments):
        result = report_json(*arguments)
        assert page.number("#total") == live_total(result)
        assert shows_size(page.text("#headline").split("grew")[1], result["growth_bytes"])
        assert page.texts(".leak h3 b") == [leak["holder"] for leak in result["leaks"]] or not all(
            leak["holder"] for leak in result["leaks"]
        )
        assert len(page.all("#leaks .leak")) == len(result["leaks"])
        assert page.numbers("#holders td.gained")[:3] == [it["gained_bytes"] for it in result["holders"][:3]]

    page.choose("#to", "4")
    assert_shows(files[3])
    page.choose("#from", "1")
    assert_shows(files[3], "--base", files[0])
    page.press("Show everything")
    page.run("document.querySelector('#timeline').scrollIntoView({block: 'center'})")
    dots = page.all("#timeline .moment")
    drag = ActionChains(page.browser).move_to_element_with_offset(dots[2], 9, -50).click_and_hold()
    drag.move_to_element_with_offset(dots[-1], -9, -50).release().perform()
    page.settle()
    assert_shows(files[-1], "--base", files[1])
    assert page.one("#from").get_attribute("value") == "2"


def test_the_peak_since_a_base_is_given_or_said_to_be_unknown(page, crowded, lab):
    page.open(crowded.files[-1], "--base", crowded.files[1])
    page.press("peak", "#views")
    assert page.number("#total") == bytes_under(
        stacks_of(crowded.files[-1], "--base", crowded.files[1], "--view", "peak")
    )

    target = lab.target("def spike(): len(b's' * (99 * MIB))\ndef work(): kept.append(b'k' * (9 * MIB))")
    heap = lab.directory / "heap"
    profiler = lab.attach(target, "-i", "1h", "-o", heap)
    target.call("spike"), profiler.snapshot_now(heap), target.call(), profiler.stop()
    page.open(heap, "--base", min(heap.glob("2*.pb.gz")))
    assert page.number("#total") == pytest.approx(9 * MIB, rel=0.1)
    page.press("peak", "#views")
    assert "the peak since the --base snapshot is unknown" in page.text("#flame-status")
    assert set(page.texts("#lines td.peak")) == {"unknown"}


def test_the_legend_matches_the_chart_and_the_axis_has_clock_times(page, trainer):
    page.open(trainer.directory)
    looks = """return [...document.querySelectorAll(arguments[0] + " .series")]
        .map(it => getComputedStyle(it))
        .map(it => [it.fill, it.fillOpacity, it.stroke, it.strokeWidth, it.strokeDasharray].join()).sort()"""
    assert page.run(looks, "#legend") == page.run(looks, "#timeline") and len(page.all("#legend .layer")) >= 2
    result = trainer.result
    assert shows_size(page.texts("#legend b")[0], result["growth_bytes"])
    end = datetime.datetime.fromisoformat(result["time"]).astimezone()
    clocks = [
        f"{end - datetime.timedelta(seconds=back):%H:%M:%S}"
        for back in range(int(result["watched_seconds"]) + 2)
    ]
    assert page.texts("#timeline .clock text") and set(page.texts("#timeline .clock text")) <= set(clocks)

    page.type("#timeline", Keys.ARROW_LEFT * 9)
    height = """const [cursor, line] = [".cursor", ".total"]
            .map(it => document.querySelector("#timeline " + it));
        const points = line.getAttribute("d").slice(1).split("L").map(it => it.split(",").map(Number));
        const y = points.find(it => Math.abs(it[0] - cursor.getAttribute("x1")) < 0.01)[1];
        return (points[0][1] - y) / (points[0][1] - points.at(-1)[1])"""
    shown = float(re.search(r"[\d.]+", page.texts("#legend b")[0])[0]) * MIB
    assert 0 < shown == pytest.approx(page.run(height) * result["growth_bytes"], rel=0.01)


@pytest.mark.alone
def test_the_tables_sort_and_filter(page, trainer):
    page.open(trainer.directory)
    lines = trainer.result["lines"]
    assert page.numbers("#lines td.live")[:3] == [line["live_bytes"] for line in lines[:3]]
    page.press("Allocated", "#lines")
    assert page.texts("#lines td.name span")[0] == "hidden_copy"
    assert page.numbers("#lines td.alloc") == sorted(page.numbers("#lines td.alloc"), reverse=True)
    page.press("Allocated", "#lines")
    assert page.numbers("#lines td.alloc") == sorted(page.numbers("#lines td.alloc"))
    page.type("#lines-filter", "malloc SPIKE")
    assert page.texts("#lines td.name span") == ["evaluate"]
    page.press("Size", "#holders")
    assert (
        page.numbers("#holders td.size")
        == sorted((it["bytes"] for it in trainer.result["holders"]), reverse=True)[:12]
    )
    page.press("Show more", "#holders")
    assert len(page.all("#holders tbody tr")) == 48


def test_the_url_has_the_whole_view(page, crowded):
    page.open(crowded.directory)
    page.choose("#from", "1"), page.choose("#process", "rank 0"), page.press("take_more", "#lines")
    page.press("alloc", "#views"), page.click(page.frame("train")), page.type("#search", "more")
    (
        page.press("Allocated", "#lines"),
        page.type("#lines-filter", "take"),
        page.type("#holders-filter", "data"),
    )

    def shown():
        fields = page.run("return [...document.querySelectorAll('input, select')].map(it => it.value)")
        return page.texts("main"), fields

    before, url = shown(), page.browser.current_url
    page.visit(url), page.settle()
    assert shown() == before and page.all("#zoomed")
    page.press("Show all", "#selection")
    page.browser.back(), page.settle()
    assert shown() == before
    page.visit(f"{page.path.as_uri()}#range=7-99&view=none&zoom=none"), page.settle()
    assert page.number("#total") == live_total(crowded.result) and "whole run" in page.text("#range-error")


def test_the_keyboard_alone_reaches_a_leaks_paths_and_walks_them(page, crowded):
    page.open(crowded.directory)

    def press(key):
        ActionChains(page.browser).send_keys(key).perform()
        page.settle()

    def tab_to(selector):
        for _ in range(30):
            press(Keys.TAB)
            assert page.run("return getComputedStyle(document.activeElement).outlineStyle") == "solid"
            if page.run("return document.activeElement.matches(arguments[0])", selector):
                return
        raise AssertionError(f"Tab does not reach {selector}")

    tab_to(".leak h3 button"), press(Keys.ENTER)
    assert page.number("#total") == holder_of(crowded.result, "target.database")["bytes"]
    tab_to("#steps button")
    step = page.browser.switch_to.active_element.text
    press(Keys.ENTER)
    assert page.browser.switch_to.active_element.text == page.texts("#crumbs li")[-1] == step


def test_a_narrow_window_has_everything_within_its_width(page, crowded):
    with page.emulating(width=390):
        page.open(crowded.directory)
        page.press("descend", "#findings")
        outside = """return [...document.querySelectorAll("body *")]
            .filter(it => !it.closest("svg *, .scrolls *, option"))
            .filter(it => it.getBoundingClientRect().right > innerWidth)
            .map(it => it.id || it.className || it.tagName)"""
        assert page.run(outside) == [] and page.run("return document.documentElement.scrollWidth") <= 390
        assert page.share_of("descend") == 1


def contrast(*colours):
    def luminance(colour):
        parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
        linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_and_matches_have_enough_contrast(page, crowded, scheme):
    def styles(selector, name):
        return set(
            page.run(
                """return [...document.querySelectorAll(arguments[0])]
                    .map(it => getComputedStyle(it)[arguments[1]])""",
                selector,
                name,
            )
        )

    with page.emulating(scheme=scheme):
        page.open(crowded.directory)
        page.type("#search", "take")
        [background], [match] = styles("body", "backgroundColor"), styles("#flame .match rect", "fill")
        assert (contrast(background, "0 0 0") < 3) == (scheme == "dark")
        for other in styles("#flame g:not(.match) rect", "fill"):
            assert (
                contrast(match, other) >= 3
                and contrast(other, *styles("#flame g:not(.match) div", "color")) >= 4.5
            )
        assert contrast(match, *styles("#flame .match div", "color")) >= 4.5
        for colour in styles("h1, p, small, dt, td, .verdict, .rate", "color"):
            assert contrast(colour, background) >= 4.5
        page.press("Light or dark")
        assert styles("body", "backgroundColor") != {background}


def test_hostile_names_stay_text(page, hostile, scanned_trainer):
    page.open(hostile.directory)
    assert HOSTILE_SHOWN in page.texts("#lines td.name span")
    page.press(HOSTILE_SHOWN, "#findings")
    assert r"take() # </script>\x1b[2J\xff\xfe <b>" in page.texts(".finding code")
    assert (
        any(text.startswith(HOSTILE_SHOWN) for text in page.texts("#flame div"))
        and page.number("#total") == 64 * MIB
    )
    assert not page.all("img") and "<img" not in page.browser.current_url
    page.open(scanned_trainer.directory, "--view", "holders")
    page.press("target.odd", "#holders")
    assert HOSTILE_SHOWN.split(";")[0] in page.text("#crumbs") and not page.all("img")


def test_a_resource_has_its_line_and_the_cgroup_its_timelines(page, lab, cgroups):
    prefix = *inside(cgroups.make("job", limit=1 << 31)), *PRIVATE_SHM, "4g"
    heap = lab.directory / "job.pb.gz"
    lab.attach(running(lab, IMPORTS + JOBS["files"].source, prefix=prefix), "-d", "6", "-o", heap).wait()
    page.open(heap)
    [leak] = page.texts("#leaks .leak")
    assert "tmpfs files in /dev/shm/run" in leak and "created at" in leak and "file.write(data)" in leak
    assert any(row.startswith("tmpfs and shared memory") for row in page.texts(".cgroup-part"))
    assert page.one(".cgroup-part path").get_attribute("d") and "limit 2.00 GiB" in page.one("#cgroups").text


def test_one_scan_makes_a_page_of_holders_alone(page, lab):
    found = scan(lab, lab.target("big = b'b' * (8 * MIB)"))
    page.open(found.path)
    shown = [it.text for it in page.all("h1, h2") if it.is_displayed()]
    assert shown == [
        "What holds the memory",
        "Stacks and reference paths",
        "Holders: the variables that keep memory alive",
    ]
    assert page.texts("#views button") == ["holders"] and page.texts("#holders td .link")[0] == "target.big"


@pytest.mark.parametrize("version", range(1, 6))
def test_a_recording_of_each_format_version_makes_a_page(page, version):
    path = ROOT / f"tests/recordings/v{version}.pb.gz"
    page.open(path)
    assert page.number("#total") == sum(int(line.rsplit(" ", 1)[1]) for line in report(path).splitlines())


def test_a_served_page_follows_the_job_until_the_profiler_stops(browser, lab):
    target = lab.target("def work(): kept.append(b'k' * (64 * MIB))")
    profiler = lab.attach(target, "--listen", "0")
    profiler.wait_for_log("^listening at")
    url = re.search(r"report at (\S+)", profiler.log)[1]
    page = Page(browser, None)
    page.visit(url), page.settle()
    page.type("#lines-filter", "work")
    for blocks in 1, 2:
        target.call()
        wait_for(
            lambda n=blocks: sum(page.numbers("#lines td.live")) // (64 * MIB) == n,
            f"{blocks} blocks on the page",
        )
    assert browser.switch_to.active_element.get_attribute("value") == "work"
    assert {urllib.parse.urlsplit(it)[1:4] for it in page.requests()} == {
        (urllib.parse.urlsplit(url).netloc, path, urllib.parse.urlsplit(url).query)
        for path in ("/", "/page-data")
    }
    page.press("Pause")
    target.call()
    page.press("Follow the job")
    wait_for(lambda: sum(page.numbers("#lines td.live")) // (64 * MIB) == 3, "the page to follow again")
    profiler.stop()
    wait_for(lambda: "out of date" in page.text("#connection"), "the page to notice the end")
    page.visit("about:blank")
