"""The growth of a job does not depend on other processes, or on workers that come and go."""

import json

import pytest
from harness import MIB, report_json
from page_workloads import PAGES, SIZE
from timeouts import wait_for


def result_of(profiler):
    profiler.process.terminate()
    assert profiler.process.wait() == 0, profiler.log
    return json.loads(profiler.stdout.read_text())


@pytest.mark.parametrize("outsider_will", ["end", "start"])
@pytest.mark.parametrize("place", ["disk", "memory"])
def test_an_outside_process_that_shares_the_jobs_pages_changes_nothing(lab, outsider_will, place):
    directory = lab.disk if place == "disk" else "/dev/shm"
    reader = "kept.append(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)), read(kept[0])"
    writer = f"""
file = tempfile.TemporaryFile(dir="{directory}")
file.write(bytes(SIZE)), file.flush()
def path(): return f"/proc/{{os.getpid()}}/fd/{{file.fileno()}}"
"""
    target = lab.target(PAGES + writer + reader)

    def start_outsider():
        return lab.target(f"{PAGES}file = open({target.call('path')!r})\n{reader}")

    outsider = start_outsider() if outsider_will == "end" else None
    profiler = lab.attach(target, "-f", "json")
    outsider.finish() if outsider else start_outsider()
    assert result_of(profiler)["growth_bytes"] == pytest.approx(0, abs=2 * MIB)


def test_workers_that_end_do_not_hide_the_parents_leak(lab, link_kind):
    source = """
def fill(): kept.append(private()), write(kept[-1])
workers = [fork(fill) for _ in range(2)]
def work():
    fill()
    [(os.kill(worker, 9), os.wait()) for worker in workers]
"""
    target = lab.target(PAGES + source)
    profiler = lab.attach(target, "-f", "json")
    target.call()
    result = result_of(profiler)
    assert result["growth_bytes"] == pytest.approx(SIZE, abs=6 * MIB)
    assert result["ended_bytes"] == pytest.approx(2 * SIZE, abs=10 * MIB)
    assert "Processes that exited also released" in " ".join(result["caveats"])


def test_replacing_a_worker_is_not_growth(lab):
    source = """
def fill(): kept.append(private()), write(kept[-1])
workers = [fork(fill)]
def work(): os.kill(workers.pop(), 9), os.wait(), workers.append(fork(fill))
"""
    target, heap = lab.target(PAGES + source), lab.directory / "heap"
    profiler = lab.attach(target, "-i", "0.2", "-o", heap)
    for _ in range(3):
        target.call()
        count = len(list(heap.iterdir()))
        wait_for(lambda count=count: len(list(heap.iterdir())) > count + 3, "snapshots")
    profiler.stop()
    assert report_json(heap)["growth_bytes"] == pytest.approx(0, abs=8 * MIB)
