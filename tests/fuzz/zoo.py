"""One object of each shape that the scan knows, in an interpreter that has as little else as it can."""

import _thread
import array
import atexit
import collections
import functools
import gc
import importlib.util
import io
import os
import queue
import struct
import sys
import time
import types
import zlib

ANIMALS = """
class Plain:
    def __init__(self):
        self.weights = [1.5, 10**30]

class Slotted:
    __slots__ = ("left", "right")

class Text(str):
    pass

class Number(int):
    pass

class Thread:
    def __init__(self):
        self._name = Text("l\\xe4der")
        self._native_id = 7

def counter(step):
    total = [step]
    def größe():
        return total, step
    return größe

def batches(size):
    batch = [size]
    yield batch

def fail(rows):
    raise ValueError(rows)

def serve(ready, never):
    pending = {"job": (b"bytes" * 300,)}
    ready.release()
    yield never.acquire(), pending

def work(ready, never, new_lock):
    large = tuple([None] * 100)
    scraps = [bytes(size) for size in range(600, 3000, 100)]
    del scraps[::2]
    for _ in [new_lock() for _ in range(16)]:  # these fill a fast bin
        pass
    for _ in serve(ready, never):
        pass

plain, with_dict, slotted, thread, number = Plain(), Plain(), Slotted(), Thread(), Number(5)
vars(with_dict)["parent"] = plain
slotted.left, slotted.right, number.unit = slotted, bytearray(2000), "\\u6f22\\U0001f600"
plain.shared = with_dict.shared = bytes(4000)
nested = [[[[[[{1: "one"}]]]]]]
numbers = array("d", [1.0] * 40)
members = set(range(9))
ordered = OrderedDict(first=plain)
recent = deque([None] * 70)
waiting = SimpleQueue()
waiting.put([])
text_file = StringIO("text")
closure = counter(3)
cached = lru_cache(maxsize=2)(counter)
cached(1)
vars(cached).pop("cache_parameters", None)  # its code names a file of the machine
paused = batches(2)
next(paused)
view = memoryview(b"view")
try:
    fail([])
except ValueError as error:
    caught = error
if numpy:
    grid = numpy.ones((3, 4))
    row, boxes = grid[1], numpy.array([plain, None])
if torch:
    weight = torch.ones(8, requires_grad=True)
    (weight * 2).sum().backward()
    output, borrowed, storage = weight * 3, torch.from_numpy(grid), weight.untyped_storage()
    total, corner = ((weight * weight).exp() + weight).sum(), torch.ones(4, 4)[1]
if pyarrow:
    column = pyarrow.array([1, 2, 3]).slice(1)
if polars:
    series = polars.Series([1.5, 2.5])._s
packer = compressobj(1, 8, 9, 1)
"""


def optional(name):
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def module(name, **variables):
    made = types.ModuleType(name)
    vars(made).update(variables)
    return made


def make_modules():
    gc.disable()
    tools = {
        "array": array.array,
        "deque": collections.deque,
        "OrderedDict": collections.OrderedDict,
        "SimpleQueue": queue.SimpleQueue,
        "StringIO": io.StringIO,
        "lru_cache": functools.lru_cache,
        "numpy": optional("numpy"),
        "torch": optional("torch"),
        "pyarrow": optional("pyarrow"),
        "polars": optional("polars"),
        "compressobj": zlib.compressobj,
    }
    builtins = {**vars(__builtins__), **tools}
    zoo = module("__main__", __file__="/srv/zoo.py", __builtins__=builtins)
    exec(compile(ANIMALS, zoo.__file__, "exec"), vars(zoo))
    ready, never = _thread.allocate_lock(), _thread.allocate_lock()
    ready.acquire()
    never.acquire()
    ident = _thread.start_new_thread(zoo.work, (ready, never, _thread.allocate_lock))
    ready.acquire()
    time.sleep(0.1)
    builtins.clear()

    threading = module("threading", __file__="/lib/python3.x/threading.py", _active={ident: zoo.thread})
    modules = {"sys": module("sys"), "builtins": module("builtins"), "threading": threading, "__main__": zoo}
    return modules, struct.pack("QQ", id(zoo.closure.__code__), id(zoo.thread))


def last_steps():
    modules, landmarks = make_modules()
    return [
        sys.modules.clear,
        functools.partial(sys.modules.update, modules),
        functools.partial(os.write, 1, landmarks),
        functools.partial(os.read, 0, 1),
        functools.partial(os._exit, 0),
    ]


# These run when this file has ended. Its frame would lead the scan to all that it has imported.
for step in reversed(last_steps()):
    atexit.register(step)
