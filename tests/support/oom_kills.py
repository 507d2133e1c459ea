"""Makes the OOM killer end a worker while the profiler reads the job, and counts any further victims.

Run it only in the guest of scripts/vmtest.sh. An OOM kill could trigger the monitoring of a real machine.
"""

import collections
import os
import random
import signal
import time

from cgroups import inside
from harness import MIB, RELEASE
from timeouts import wait_for

LIMIT = 160 * MIB
# The parent keeps asking for new pages, so it is killed too if the dead worker's memory is not freed at once.
SOURCE = """
import mmap, signal
def want_pages():
    while True:
        with mmap.mmap(-1, 64 << 10, flags=mmap.MAP_PRIVATE) as pages:
            pages.write(b"p" * (64 << 10))
        time.sleep(0.001)
def work():
    if os.fork() == 0:
        kept.append([str(i) for i in range(30_000)])
        kept.append(mmap.mmap(-1, 100 * MIB, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
        print(os.getpid(), flush=True), signal.sigwait([signal.SIGUSR1])
        while True:
            kept.append(mmap.mmap(-1, MIB, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE))
    return os.wait()[1]
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
threading.Thread(target=want_pages, daemon=True).start()
"""
READERS = {"page-polls": ["-i", "0.1"], "scans": ["-i", "0.1", "--view", "holders"]}


def count_victims(lab, cgroups, reader, rounds):
    """Returns how many rounds killed one process, two, and so on. The profiler takes snapshots throughout."""
    victims, moments = collections.Counter(), random.Random(1)
    cgroup = cgroups.make(reader, limit=LIMIT)

    def kills():
        return int(dict(map(str.split, (cgroup / "memory.events").read_text().splitlines()))["oom_kill"])

    def has_killed(profiler, before):
        if kills() > before:
            return True
        profiler.process.send_signal(signal.SIGUSR1), time.sleep(0.01)
        return False

    target = profiler = None
    for _ in range(rounds):
        if not target or target.process.poll() is not None:
            target = lab.target(SOURCE, prefix=inside(cgroup))
            flags = *READERS[reader], "-o", lab.directory / f"heap{len(lab.processes)}", "--keep", "1M"
            profiler = lab.attach(target, *flags, program=RELEASE)
        before, worker = kills(), target.call()
        time.sleep(moments.uniform(0, 0.5))
        os.kill(worker, signal.SIGUSR1)
        wait_for(lambda profiler=profiler, before=before: has_killed(profiler, before), "an OOM kill")
        target.process.stdout.readline()  # This is empty if the parent was killed too.
        time.sleep(0.2)
        victims[kills() - before] += 1
        if kills() - before > 1:
            target.process.kill(), target.process.wait()
    target.process.kill()
    profiler.wait()
    return victims
