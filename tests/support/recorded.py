"""Records real runs that many tests read. The fixtures in conftest.py make each one once."""

import gzip
import json
import re
from dataclasses import dataclass
from pathlib import Path

import gpu_driver
from harness import MIB, RELEASE, Lab
from timeouts import wait_for

LEAK_BYTES_PER_SECOND = 16 * MIB
STEP_BYTES, STEP_SECONDS = 12 * MIB, 1.5

# The calls follow the clock, so a slow machine changes neither the shapes nor the rates. The spike's block is
# not filled, because that can take a busy machine so long that it is no spike any more.
TRAINER = f"""
import collections, copy, mmap, tempfile
quick, slow = collections.deque(maxlen=64), collections.deque(maxlen=4096)
sample, epochs, done = bytearray(64 << 10), [], collections.Counter()

def remember(): kept.append(copy.copy(sample))
def checkpoint(): epochs.append(b"c" * {STEP_BYTES})
def lookup(): quick.append(b"q" * (300 << 10))
def replay(): slow.append(b"s" * (20 << 10))
def evaluate(): return len((bytes(96 * MIB), time.sleep(0.1)))
def hidden_copy(): return len(bytes(sample) * 40)
def read_shard(): return shard[done[read_shard] << 16]
def heartbeat():
    while True:
        time.sleep(0.1)

with tempfile.TemporaryFile(dir=sys.argv[1]) as file:
    file.write(bytes(128 * MIB))
    file.flush()
    shard = mmap.mmap(file.fileno(), 0)
for _ in range(4096):
    lookup(), replay()
threading.Thread(target=heartbeat, daemon=True).start()
rates = {{remember: {LEAK_BYTES_PER_SECOND} / len(sample), checkpoint: 1 / {STEP_SECONDS},
         lookup: 40, replay: 150, evaluate: 0.44, hidden_copy: 100, read_shard: 20}}

def train():
    start = time.monotonic()
    while True:
        for function, rate in rates.items():
            due = int(rate * (time.monotonic() - start)) - done[function]
            # On a busy machine the copies never catch up, and they must not stop the other calls.
            for _ in range(min(due, 3) if function is hidden_copy else due):
                function()
                done[function] += 1
        time.sleep(0.005)
def begin(): threading.Thread(target=train, daemon=True).start()
"""

HOSTILE_NAME = '</script><!--<img src=x onerror=alert(1)>a;b"\n\x1b[2J\u202e'
HOSTILE_SHOWN = r'</script><!--<img src=x onerror=alert(1)>a;b"\x0a\x1b[2J\xe2\x80\xae'

HOSTILE = f"""
def work():
    path = os.path.dirname(__file__) + "/odd" + {HOSTILE_NAME.replace("/", "")!r} + ".py"
    name = {{"co_qualname" if sys.version_info >= (3, 11) else "co_name": {HOSTILE_NAME!r}}}
    exec(compile("libc.malloc(64 * MIB)", path, "exec").replace(**name))
    libc.prctl(15, b"bad\\xff</script>")
    thread = ctypes.c_ulong()
    libc.pthread_create(ctypes.byref(thread), None, ctypes.cast(libc.malloc, c_void_p), c_size_t(32 * MIB))
    libc.pthread_join(thread, None)
"""

# This follows the clock too. The leaked objects are allocated on one line and stored on another.
SCANNED_TRAINER = f"""
import collections, types
ballast, history, cache = b"b" * (48 * MIB), [], collections.deque(maxlen=64)
state = types.SimpleNamespace(batches=[])
odd = type({HOSTILE_NAME!r}, (list,), {{}})([b"o" * (2 * MIB)])
def load(): return b"l" * MIB
def lookup(): cache.append(b"q" * (300 << 10))
for _ in range(64): lookup()
def train():
    start = time.monotonic()
    while True:
        while len(state.batches) < {LEAK_BYTES_PER_SECOND // MIB} * (time.monotonic() - start):
            state.batches.append(load())
            history.extend({{"step": i / 2}} for i in range(200))
            lookup()
        time.sleep(0.005)
threading.Thread(target=train, daemon=True).start()
"""


# Each rank has eight large caches. `take` is also the start of a larger line's name, and `data` of a
# larger holder's.
CROWDED = """
import collections, subprocess
rank = int(os.environ["RANK"])
caches = [collections.deque(maxlen=4) for _ in range(8)]
fillers = [eval(compile("\\n" * i + "lambda: b'c' * (3 * MIB)", __file__, "eval")) for i in range(8)]
data, database, far, tiny = [], [], [], {"rows": [[i / 2] for i in range(300)]}
def take(): return b"t" * (40 << 10)
def take_more(): return b"m" * (160 << 10)
def descend(depth): return descend(depth - 1) if depth else b"d" * (30 << 10)
def train():
    start = time.monotonic()
    for cache, fill in zip(caches * 4, fillers * 4): cache.append(fill())
    while True:
        while len(database) < 20 * (time.monotonic() - start):
            database.append(take_more())
            if rank == 0:
                data.append(take())
            else:
                far.append(descend(100))
        time.sleep(0.005)
if rank == 0:
    command = [sys.executable, __file__, "1"]
    other = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env={"RANK": "1"})
    other.stdout.readline()
def begin():
    threading.Thread(target=train, daemon=True).start()
    if rank == 0:
        print("begin", file=other.stdin, flush=True)
"""


@dataclass
class Recording:
    directory: Path
    script: Path
    pid: int

    @property
    def files(self):
        return sorted(self.directory.glob("2*.pb.gz"))

    @property
    def result(self):
        return json.loads((self.directory / "latest.json").read_text())


def record_trainer(lab: Lab):
    directory = lab.directory / "heap"
    target = lab.target(TRAINER, arguments=[lab.disk])
    profiler = lab.attach(target, "--sample", "512k", "-i", "1", "-d", "10", "-f", "json", "-o", directory)
    target.call("begin")
    profiler.wait()
    return Recording(directory, lab.directory / "target.py", target.pid)


def record_scanned_trainer(lab: Lab):
    directory = lab.directory / "heap"
    target = lab.target(SCANNED_TRAINER)
    lab.attach(target, "--view", "holders", "-i", "1", "-d", "6", "-f", "json", "-o", directory).wait()
    return Recording(directory, lab.directory / "target.py", target.pid)


def record_crowded(lab: Lab):
    """Records until every leak has its keeping line, and leaves six snapshots at about even times."""
    target = lab.target(CROWDED, env={"RANK": "0"})
    recording = Recording(lab.directory / "heap", lab.directory / "target.py", target.pid)
    profiler = lab.attach(
        target, "--sample", "16k", "-i", "1", "-f", "json", "-o", recording.directory, program=RELEASE
    )
    target.call("begin")

    def is_complete():
        leaks = recording.result["leaks"] if len(recording.files) >= 11 else []
        found = [(it["holder"], it["processes"], it["kept_at_outcome"]) for it in leaks]
        return found == [("database", 2, "found"), ("data", 1, "found"), ("far", 1, "found")]

    wait_for(is_complete, "three leaks with their keeping lines")
    profiler.stop()
    files = recording.files
    for path in set(files) - {files[len(files) * sixth // 6 - 1] for sixth in range(1, 7)}:
        path.unlink()
    return recording


def record_gpu_trainer(lab: Lab, torch_python):
    directory = lab.directory / "heap"
    target = lab.target(gpu_driver.driver(torch_python) + gpu_driver.TRAINER)
    profiler = lab.attach(target, "--view", "gpu", "-i", "1", "-d", "7", "-f", "json", "-o", directory)
    target.call("begin")
    profiler.wait()
    return Recording(directory, lab.directory / "target.py", target.pid)


def record_hostile(lab: Lab):
    source = lab.directory / f"odd{HOSTILE_NAME.replace('/', '')}.py"
    source.write_bytes(b"  take() # </script>\x1b[2J\xff\xfe <b>\r\n")
    directory = lab.directory / "heap"
    target = lab.target(HOSTILE)
    profiler = lab.attach(target, "-i", "0.2", "-o", directory)
    wait_for(lambda: list(directory.glob("2*.pb.gz")), "a snapshot")
    target.call()
    profiler.stop()
    return Recording(directory, lab.directory / "target.py", target.pid)


def as_another_run(source, path, **fields):
    """Copies a recording with another run id. Each field keeps its length, so the protobuf stays valid."""
    data = gzip.decompress(source.read_bytes())
    for key, letter in {"id": "0", **fields}.items():
        data = re.sub(
            rf'(?<="{key}":")[^"]+'.encode(), lambda old, new=letter: new.encode() * len(old[0]), data
        )
    path.write_bytes(gzip.compress(data))
    return path
