"""Runs a target's step() in a loop, profiles it, and waits for what the snapshots say."""

import json

from harness import line_number
from timeouts import wait_for

# Every item comes from make(), so the allocating line never tells the holders apart.
LOOP = """
import collections, io, itertools, queue
def make(size=1000): return os.urandom(size)
def loop():
    for number in itertools.count():
        step(number), time.sleep(0.01)
def start(): threading.Thread(target=loop, daemon=True).start()
"""


def running(lab, source, **options):
    target = lab.target(LOOP + source, **options)
    target.call("start")
    return target


class Watch:
    """A profiler that writes a JSON snapshot twice a second."""

    def __init__(self, lab, target, *flags, **options):
        self.heap, self.script = lab.directory / f"heap{len(lab.processes)}", lab.directory / "target.py"
        self.profiler = lab.attach(target, "-i", "0.5", "-f", "json", "-o", self.heap, *flags, **options)

    @property
    def latest(self):
        path = self.heap / "latest.json"
        return json.loads(path.read_text()) if path.exists() else None

    def until(self, condition, what):
        """Returns the first true value of the condition on a snapshot."""

        def check():
            assert self.profiler.process.poll() is None, self.profiler.log
            return (result := self.latest) and condition(result)

        try:
            return wait_for(check, what)
        except AssertionError as error:
            result = self.latest or {}
            found = [it["holder"] for it in result.get("leaks", []) + result.get("suspects", [])]
            raise AssertionError(f"{error}; the last snapshot has {found}") from None

    def scanned(self, scans, seconds):
        """Returns a snapshot after this many whole scans, and this long."""

        def is_late(result):
            return (
                result.get("scan", {}).get("scans", 0) >= scans
                and result["watched_seconds"] >= seconds
                and result
            )

        return self.until(is_late, f"{scans} scans")

    def leak(self, holder, outcome="found"):
        def find(result):
            return next(
                (it for it in result["leaks"] if (it["holder"], it["kept_at_outcome"]) == (holder, outcome)),
                None,
            )

        return self.until(find, f"a leak in {holder} with the outcome {outcome}")

    def assert_kept_at(self, holder, text):
        leak = self.leak(holder)
        kept_at = leak["kept_at"]
        assert (kept_at["file"], kept_at["line"]) == ("target.py", line_number(self.script, text)), holder
        assert text in kept_at["source"] and kept_at["how"] == "stored"
        return leak

    def stop(self):
        """Stops the profiler, and returns its last snapshot."""
        self.profiler.stop()
        return self.latest
