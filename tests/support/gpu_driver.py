"""Source for targets that report blocks to a real libc10, as torch's CUDA allocator does, without a GPU."""

from pathlib import Path


def driver(torch_python):
    """Returns the source. It claims to be in the standard library, so memory is charged to its callers."""
    return f"LIBC10 = {str(Path(torch_python).parent.parent / 'lib/libc10.so')!r}\n{AS_A_LIBRARY}"


DRIVER = """
import collections, itertools
CUDA, addresses = 1, itertools.count(0x7F0000000000, 1 << 32)
allocated, reserved, vacant = collections.Counter(), collections.Counter(), []
def load():
    global report_usage, report_oom
    c10 = ctypes.PyDLL(LIBC10)
    report_usage = c10._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
    report_oom = c10._ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE
    report_usage.argtypes, report_oom.argtypes = [ctypes.c_int64] * 5, [ctypes.c_int64] * 4
def change(address, size, device):
    allocated[device] += size
    reserved[device] = max(reserved[device], -(-allocated[device] // (2 * MIB)) * 2 * MIB)
    report_usage(address, size, allocated[device], reserved[device], CUDA | device << 8)
def take(size, device=0):
    block = vacant.pop() if vacant else next(addresses), size, device
    change(*block)
    return block
def drop(block):
    change(block[0], -block[1], block[2])
    vacant.append(block[0])
def run_out(size, device=0): report_oom(size, allocated[device], reserved[device], CUDA | device << 8)
"""

AS_A_LIBRARY = f"exec(compile({DRIVER!r}, os.path.dirname(os.__file__) + '/driver.py', 'exec'))\n"

# The steps follow the clock, so a slow machine has the same rates. The cache is full before the attach.
TRAINER = """
load()
weights, cache = take(900 * MIB), collections.deque(take(MIB) for _ in range(32))
def remember(): kept.append(take(MIB, 1))
def lookup(): drop(cache.popleft()), cache.append(take(MIB))
def forward(): return take(300 * MIB)
def evaluate():
    batch = forward()
    run_out(4096 * MIB)
    drop(batch)
def log(): kept.append(b"h" * MIB)
def train():
    start = time.monotonic()
    for step in itertools.count():
        time.sleep(max(start + step / 32 - time.monotonic(), 0))
        remember(), lookup(), step % 4 or log(), step == 96 and evaluate()
def begin(): threading.Thread(target=train, daemon=True).start()
"""
