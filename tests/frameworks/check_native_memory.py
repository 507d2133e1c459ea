"""One scan of real libraries that have no code of their own in the profiler. frameworks.sh runs this file.

With `-s`, the tests print the figures of docs/reference/native-memory.md.
"""

import os
import signal

import pytest
from check_frameworks import PYTHON, Job, lightning
from harness import MIB, RELEASE
from scans import scan

LIBRARIES = """
import gc, sqlite3, ssl, datasets, pandas, polars, pyarrow, tokenizers
from google.protobuf import descriptor_pb2
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
libc.mallinfo2.restype = type("Info", (ctypes.Structure,), {"_fields_": [("words", c_size_t * 10)]})
def used():
    gc.collect()
    return sum(libc.mallinfo2().words[4:8:3]) + pyarrow.total_allocated_bytes()
def canvas():
    made = FigureCanvasAgg(Figure(figsize=(10, 10)))
    made.draw()
    return made
def message():
    made = descriptor_pb2.FileDescriptorSet()
    for _ in range(2000): made.file.add(name="x" * 200)
    return made
def tokenizer():
    return tokenizers.Tokenizer(tokenizers.models.WordLevel({f"word{i}": i for i in range(100_000)}, "word0"))
def database():
    made = sqlite3.connect(":memory:")
    made.execute("create table notes(text)")
    made.executemany("insert into notes values(?)", [("x" * 500,)] * 5000)
    return made
def dataset(): return datasets.Dataset.from_dict({"text": ["y" * 1000] * 20_000})
def strings(): return pandas.DataFrame({"text": [f"{i:092}" for i in range(4_000_000)]})
sizes = {}
for make, count in [(ssl.create_default_context, 30), (canvas, 10), (message, 50),
        (tokenizer, 4), (database, 10), (dataset, 2), (strings, 1)]:
    make()
    before = used()
    globals()[f"{make.__name__}_list"] = [make() for _ in range(count)]
    sizes[f"{make.__name__}_list"] = used() - before
columns = polars.select(a=polars.int_range(25_000_000) * 3, b=polars.int_range(25_000_000) / 2)
sizes["columns"] = columns.estimated_size()
def work(): return sizes
"""


def test_the_objects_of_eight_libraries_have_their_true_sizes(lab):
    target = lab.target(LIBRARIES, python=PYTHON)
    found, sizes = scan(lab, target, program=RELEASE), target.call()
    measured = {name: found.holder(f"target.{name}")["bytes"] for name in sizes}
    for name, size in sizes.items():
        print(f"{name}: {measured[name] / MIB:.1f} of {size / MIB:.1f} MiB")
    assert measured == pytest.approx(sizes, rel=0.15)
    print(found.assert_explained(target))


def test_a_lightning_job_is_accounted_for(lab):
    [trainer] = Job(lab, lightning("healthy")).processes
    os.kill(trainer.pid, signal.SIGSTOP)
    rows = scan(lab, trainer, "--no-children", program=RELEASE).assert_explained(trainer)
    print(rows)
    assert rows["lost_bytes"] < 8 * MIB
