"""Complete uses of the product: a torch job, the demo, and the installed program."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import MIB, RELEASE, ROOT, SYSTEM_PYTHON, Profile, output_of, run
from timeouts import LONG_TIMEOUT

TRAINER = """
import torch
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.ReLU(), torch.nn.Linear(512, 512))
optimizer = torch.optim.AdamW(model.parameters())
data = torch.utils.data.TensorDataset(torch.randn(64 * 400, 64))
batches = iter(torch.utils.data.DataLoader(data, batch_size=64, num_workers=1))
def sleeper(): time.sleep(1000)
threading.Thread(target=sleeper, daemon=True).start()

def keep(output):
    kept.append(output.detach().clone())

def work():
    for (batch,) in batches:
        output = model(batch)
        optimizer.zero_grad()
        output.square().mean().backward()
        optimizer.step()
        keep(output)
        try:
            output.view(7)  # a C++ exception must still unwind
        except RuntimeError:
            pass
    return sum(tensor.nbytes for tensor in kept), keep.__code__.co_firstlineno + 1
"""


def test_a_torch_trainers_leak_is_the_largest_stack(lab, torch_python):
    target = lab.target(TRAINER, python=torch_python)
    profiler = lab.attach(target, "--sample", "128k", program=RELEASE)
    leaked, line = target.call()
    status = Path(f"/proc/{profiler.process.pid}/status").read_text()
    profile = profiler.stop()
    # What glibc keeps between the tensors has no stack, and can be as much again.
    widest = next(stack for stack in profile.stacks if stack.frames)
    assert widest.frames[-1] == f"keep (target.py:{line})"
    assert widest.bytes == pytest.approx(leaked, rel=0.04)
    assert profile.under("sleeper") == 0
    assert "processes: 2 at attach" in profile.log
    assert int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 < 100 * MIB
    assert target.finish() == 0


@pytest.mark.alone
def test_the_demo_names_its_leak_and_leaves_a_flame_graph():
    graph = ROOT / "build/heap.svg"
    graph.unlink(missing_ok=True)
    shown = output_of(ROOT / "scripts/demo.sh", timeout=LONG_TIMEOUT)
    entry = r"^GROWING .* previews .*\n  kept at .* in log_batch\n.*\n  allocated at .* in embed$"
    assert re.search(entry, shown, re.M) and shown.count(" in embed") == 1, shown
    share = re.search(r"<title>embed \(leaky_trainer.py:\d+\) \(.* bytes, ([\d.]+)%\)", graph.read_text())[1]
    assert float(share) > 10


def test_the_installed_program_stands_alone(tmp_path):
    output_of("make", "-C", ROOT, "install", f"DESTDIR={tmp_path}", "PREFIX=/opt/tools", timeout=LONG_TIMEOUT)
    shutil.rmtree(tmp_path / "opt/tools/share"), shutil.rmtree(tmp_path / "opt/tools/lib")
    installed = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert installed == [tmp_path / "opt/tools/bin/pyheapbpf"]
    result = run("--", SYSTEM_PYTHON, "-c", "x = bytearray(64 << 20)", program=installed[0], cwd="/", env={})
    assert Profile(result.stdout).large()


def test_a_process_that_is_only_just_starting_is_waited_for(lab):
    starting = lab.spawn(["sh", "-c", f"read go; exec {SYSTEM_PYTHON} -c 'input()'"], stdin=subprocess.PIPE)
    profiler = lab.start("-p", starting.pid, "-d", "0.1", program=RELEASE, verbosity=())
    print(file=starting.stdin, flush=True)
    assert profiler.wait().log.startswith("attached")


def test_profiler_and_target_inside_one_pid_namespace():
    inside = ["unshare", "--pid", "--fork", "--mount-proc"]
    code = "import os; x = [str(i) for i in range(500_000)]; os._exit(0)"
    result = run("--threads", "--", SYSTEM_PYTHON, "-c", code, program=RELEASE, prefix=inside)
    assert Profile(result.stdout).large(16 * MIB)[0].frames[0] == "[thread MainThread, tid 2]"
