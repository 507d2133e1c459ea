"""--view gpu, tested against the real libc10."""

import collections
import re
import signal

import pytest
from gpu_driver import driver
from harness import MIB, RELEASE, Profile, finding_of, go_pprof, report, report_json, run
from recorded import as_another_run
from ring_buffer import call_in_batches
from timeouts import wait_for

SEQUENCE = """
import random
load()
generator = random.Random(5)
sizes = lambda: 512 * generator.randint(1, 20_000)
older = [(take(sizes(), generator.choice([0, 3])), None) for _ in range(200)]
def first(size, device): return take(size, device)
def second(size, device): return take(size, device)
def work():
    blocks, before = older[:], dict(allocated)
    live, ever, peak, at_failure, older_freed, highest = [collections.Counter() for _ in range(6)]
    for turn in range(int(sys.argv[1])):
        if generator.random() < (0.4 if turn < 3000 else 0.55) and blocks:
            block, name = blocks.pop(generator.randrange(len(blocks)))
            drop(block)
            if name: live[name] -= block[1]
            else: older_freed[block[2]] += block[1]
        else:
            function, device, size = generator.choice([first, second]), generator.choice([0, 3]), sizes()
            name = f"{function.__name__} gpu {device}"
            blocks.append((function(size, device), name))
            live[name] += size
            ever[name] += size
            highest[device] = max(highest[device], allocated[device])
            peak = live.copy() if live.total() > peak.total() else peak
        if turn in (1000, 2000):
            run_out(turn * MIB, 3)
            at_failure = live.copy()
    views = {"gpu": live, "gpu-alloc": ever, "gpu-peak": peak, "gpu-oom": at_failure}
    return views, [
        dict(device=device, allocated_bytes=allocated[device], reserved_bytes=reserved[device],
             peak_allocated_bytes=highest[device], held_before_bytes=before[device],
             older_freed_bytes=older_freed[device])
        for device in (0, 3)
    ]
"""


def by_line(path, view):
    sums = collections.Counter()
    for stack in Profile(report(path, "--view", view)).stacks:
        sums[f"{stack.frames[-3].split()[0]} {stack.kind}"] += stack.bytes
    return sums


def test_a_known_sequence_gives_exact_bytes_by_line_and_device(lab, hook_kind, torch_python):
    path = lab.directory / "heap.pb.gz"
    source = driver(torch_python) + SEQUENCE
    profile, (views, devices) = lab.profile(source, "--view", "gpu", "-o", path, arguments=[4000])
    assert {view: by_line(path, view) for view in views} == views
    result = report_json(path)
    gpu = result["gpu"]
    assert [{key: device[key] for key in devices[0]} for device in gpu["devices"]] == devices
    assert gpu["unexplained_bytes"] == 0 and gpu["older_freed_bytes"] > 0 and result["lost_events"] == 0
    failure = gpu["out_of_memory"]
    assert [failure[key] for key in ("count", "device", "requested_bytes")] == [2, 3, 2000 * MIB]
    assert "ran out of memory on gpu 3" in profile.log
    assert "[gpu" not in report(path, "--view", "alloc") and result["held_bytes"] < 32 * MIB


def test_lost_events_leave_the_live_bytes_exact(lab, torch_python):
    path = lab.directory / "heap.pb.gz"
    target = lab.target(driver(torch_python) + SEQUENCE.replace("else 0.55", "else 0.5"), arguments=[260_000])
    profiler = lab.attach(target, "--view", "gpu", "--inject", "-o", path)
    profiler.process.send_signal(signal.SIGSTOP)
    views, _ = target.call()
    profiler.process.send_signal(signal.SIGCONT)
    profiler.stop()
    assert by_line(path, "gpu") == views["gpu"] and report_json(path)["losses"]["events"] > 0


def test_a_libc10_that_is_loaded_later_is_found_also_in_a_child(lab, hook_kind, torch_python):
    source = """
def hold():
    load()
    while True:
        kept.append(take(MIB)), time.sleep(0.01)
def work():
    if not os.fork(): hold()
    threading.Thread(target=hold, daemon=True).start()
"""
    target, latest = lab.target(driver(torch_python) + source), lab.directory / "heap/latest.folded"
    profiler = lab.attach(target, "--view", "gpu", "--native", "-i", "0.1", "-o", latest.parent)
    profiler.wait_for_log("so far the job has not loaded torch")
    profiler.wait_for_log("the result is empty: .* has not loaded torch")
    target.call()
    wait_for(lambda: len(Profile(latest.read_text()).by_process("hold", "gpu 0")) == 2, "both processes")
    profiler.stop()
    assert "ffi_call" in latest.read_text() and "reportMemoryUsage" not in latest.read_text()
    assert report_json(latest.parent)["gpu"]["unexplained_bytes"] == 0


def test_what_the_cpu_allocator_reports_is_not_gpu_memory(lab, torch_python):
    source = """
import torch
def work():
    with torch.profiler.profile(profile_memory=True) as profile:
        kept.append(torch.ones(16 * MIB))
    return max(event.cpu_memory_usage for event in profile.events())
"""
    path = lab.directory / "heap.pb.gz"
    profile, reported = lab.profile(source, "--view", "gpu", "--inject", "-o", path, python=torch_python)
    assert reported == 64 * MIB <= Profile(report(path, "--view", "live")).under("work", "malloc")
    assert report(path) == "" and report_json(path)["gpu"]["devices"] == []
    assert "the result is empty: No GPU memory was seen. The job's torch was built without GPU" in profile.log


def test_without_torch_it_says_so_and_the_host_has_its_native_frames(lab, hook_kind):
    path = lab.directory / "heap.pb.gz"
    profile, _ = lab.profile("def work(): native.leak(1, 32 * MIB)", "--view", "gpu", "--native", "-o", path)
    assert "the result is empty: No GPU memory was seen. The job has not loaded torch" in profile.log
    assert re.search(r";leak \(native.so\);\[malloc\] 33554432$", report(path, "--view", "live"), re.M)


def test_a_device_past_the_limit_is_counted_as_lost(lab, torch_python):
    source = driver(torch_python) + "load()\ndef work(): take(MIB, 15), take(MIB, 16)"
    profile, _ = lab.profile(source, "--view", "gpu")
    assert [stack.kind for stack in profile.stacks] == ["gpu 15"] and "lost 1 blocks" in profile.log


def test_gpu_verdicts_are_separate_from_host_verdicts(gpu_trainer):
    result = gpu_trainer.result
    gpu = result["gpu"]
    verdicts = {(it["function"], it["kind"]): it["verdict"] for it in gpu["findings"]}
    assert verdicts == {
        ("remember", "gpu 1"): "growing",
        ("lookup", "gpu 0"): "levelled",
        ("forward", "gpu 0"): "spike",
    }
    assert finding_of(gpu, "remember", "gpu 1")["bytes_per_second"] == pytest.approx(32 * MIB, rel=0.1)
    assert gpu["growth_bytes_per_second"] == pytest.approx(32 * MIB, rel=0.1)
    assert finding_of(result, "log")["verdict"] == "growing"
    assert result["growth_bytes_per_second"] == pytest.approx(8 * MIB, rel=0.25)
    assert not [it for it in result["findings"] + result["lines"] if "gpu" in it["kind"]]
    assert [it["function"] for it in gpu["out_of_memory"]["lines"]] == ["forward", "remember", "lookup"]
    assert gpu["out_of_memory"]["function"] == "evaluate"


def test_the_summary_has_both_gpu_and_host_in_either_view(gpu_trainer):
    for view, order in [
        ("gpu", ("█  target.py", "Host memory", "in log")),
        ("live", ("in log", "ON THE GPUS", "█  target.py")),
    ]:
        lines = report(gpu_trainer.directory, "--view", view, "-f", "summary").splitlines()
        rows = [
            next(i for i, line in enumerate(lines) if word in line and "held then" not in line)
            for word in order
        ]
        assert rows == sorted(rows) and len(lines) < 24 and max(map(len, lines)) <= 80


def test_pprof_keeps_the_gpus_in_types_of_their_own(gpu_trainer):
    path, result = gpu_trainer.files[-1], gpu_trainer.result
    assert report(path, "-f", "json") == (gpu_trainer.directory / "latest.json").read_text()
    top = go_pprof("-top", "-unit=B", path)
    assert "Type: gpu_inuse_space" in top and f" of {result['gpu']['held_bytes']}B total" in top
    host = sum(stack.bytes for stack in Profile(report(path, "--view", "live")).stacks)
    assert f" of {host}B total" in go_pprof("-top", "-unit=B", "-sample_index=inuse_space", path)


def test_base_subtracts_and_another_rank_adds(gpu_trainer, tmp_path):
    files, whole = gpu_trainer.files, gpu_trainer.result["gpu"]
    since, base = report_json(files[-1], "--base", files[0])["gpu"], report_json(files[0])["gpu"]
    both = report_json(files[-1], as_another_run(files[-1], tmp_path / "b.pb.gz"))["gpu"]
    for key in ("growth_bytes", "held_bytes", "older_freed_bytes"):
        assert (since[key], both[key]) == (whole[key] - base[key], 2 * whole[key])
    assert finding_of(since, "remember", "gpu 1")["verdict"] == "growing"
    assert (since["out_of_memory"]["count"], both["out_of_memory"]["count"]) == (1, 2)
    assert report_json(files[-1], "--base", files[-2])["gpu"]["out_of_memory"] is None


def test_a_recording_without_gpus_is_refused(trainer):
    result = run("report", trainer.directory, "--view", "gpu")
    assert (result.returncode, result.stdout) == (1, "") and "has no GPU memory" in result.stderr


@pytest.mark.parametrize("device_type", [6, 12], ids=["ROCm", "XPU"])
def test_the_blocks_of_other_makers_gpus_count(lab, torch_python, device_type):
    source = driver(torch_python) + f"load()\nCUDA = {device_type}\ndef work(): take(8 * MIB, 2)"
    assert lab.profile(source, "--view", "gpu")[0].under("work", "gpu 2") == 8 * MIB


def test_a_map_of_gpu_blocks_that_fills_is_downsampled_and_later_exact_again(lab, torch_python):
    source = """
load()
def allocate(): kept.extend(take(512) for _ in range(10_000))
def release():
    for _ in range(min(len(kept), 10_000)): drop(kept.pop())
def canary(): release(), kept.extend(take(512) for _ in range(101))
def later(): [take(512) for _ in range(100)]
"""
    target, heap = lab.target(driver(torch_python) + source), lab.directory / "heap"
    profiler = lab.attach(target, "--view", "gpu", "--inject", "-i", "1h", "-o", heap, program=RELEASE)
    call_in_batches(profiler, target, "allocate", times=32)
    profiler.snapshot_now(heap)
    assert Profile(report(heap)).under("allocate") == pytest.approx(320_000 * 512, rel=0.02)
    call_in_batches(profiler, target, "release", times=32)

    def is_exact():
        # Downsampling at least doubles the weight of each block it keeps, so it never gives an odd count.
        target.call("canary")
        return profiler.snapshot_now(heap).under("canary") == 101 * 512

    wait_for(is_exact, "the downsampling to end")
    target.call("later")
    profiler.stop()
    assert report_json(heap)["lost_events"] == 0
    profile = Profile(report(heap))
    assert (profile.under("allocate"), profile.under("later")) == (0, 100 * 512)
