"""--view holders: the reference paths and sizes that one scan gives."""

import random
import re

import pytest
from harness import MIB
from scans import ALSO_HELD, scan

STEP = 64 << 10

IMPORTS = """
import asyncio, collections, contextvars, dataclasses, functools, gc, io, queue, types, weakref
gc.disable()
class Plain:
    def __init__(self, value): self.small, self.value = 1, value
    def method(self): pass
class Slotted:
    __slots__ = ("small", "value")
    def __init__(self, value): self.small, self.value = 1, value
def set_on(thing, value):
    thing.value = value
    return thing
def filled(container, value):
    container.put(value)
    return container
"""

# For each global's name: source that makes the global X refer to the payload P, and the path from X to P.
WAYS = {
    "in_list": ("X = [None, P]", "list"),
    "in_tuple": ("X = (None, P)", "tuple"),
    "in_set": ("X = {P, *range(100)}", "set"),
    "in_frozenset": ("X = frozenset([P])", "frozenset"),
    "as_key": ("X = {P: 1, 'secret': 2}", "dict"),
    "as_value": ("X = {**dict.fromkeys(range(1000)), 'secret': P}", "dict"),
    "in_ordered": ("X = collections.OrderedDict(secret=P)", "collections.OrderedDict"),
    "in_default": ("X = collections.defaultdict(list, secret=[P])", "collections.defaultdict;list"),
    "in_deque": ("X = collections.deque([P, *range(500)]); X.rotate(300)", "collections.deque"),
    "in_named": ("X = collections.namedtuple('Pair', 'a b')(1, P)", "Pair"),
    "in_queue": ("X = filled(queue.Queue(), P)", "Queue;queue;collections.deque"),
    "in_simple_queue": ("X = filled(queue.SimpleQueue(), P)", "_queue.SimpleQueue(;list)?"),
    "in_proxy": ("X = types.MappingProxyType({'secret': P})", "mappingproxy;dict"),
    "in_view": ("X = memoryview(P)[:1]", "memoryview"),
    "in_iterator": ("X = iter([P])", "list_iterator;list"),
    "in_instance": ("X = Plain(P)", "Plain;value"),
    "in_made_dict": ("X = Plain(P); vars(X)", "Plain;value"),
    "in_own_dict": ("X = Plain(0); X.__dict__ = {'value': P}", "Plain;value"),
    "in_wide": ("X = Plain(0); [setattr(X, f'a{i}', i) for i in range(50)]; X.last = P", "Plain;last"),
    "in_slot": ("X = Slotted(P)", "Slotted;value"),
    "in_inherited_slot": ("X = type('Subclass', (Slotted,), {})(P)", "Subclass;value"),
    "on_list": ("X = set_on(type('Items', (list,), {})(), P)", "Items;value"),
    "on_tuple": ("X = set_on(type('Row', (tuple,), {})(range(9)), P)", "Row;value"),
    "on_int": ("X = set_on(type('Number', (int,), {})(-10**40), P)", "Number;value"),
    "on_namespace": ("X = types.SimpleNamespace(value=P)", "types.SimpleNamespace;value"),
    "on_class": ("class X: value = P", "type;value"),
    "on_function": ("def X(): pass\nX.value = P", "function;value"),
    "on_method": ("X = Plain(P).method", "method;__self__;Plain;value"),
    "on_builtin": ("X = [P].append", "builtin_function_or_method;list"),
    "as_default": ("def X(value=P): pass", "function;__defaults__;tuple"),
    "in_closure": ("X = (lambda other, value: lambda: (other, value))(1, P)", "function;value"),
    "in_partial": ("X = functools.partial(print, P)", "functools.partial;args;tuple"),
    "in_cache": (
        "X = functools.lru_cache(64)(lambda key: P if key == 20 else key); list(map(X, range(50)))",
        "functools._lru_cache_wrapper;cache;dict;functools._lru_list_elem",
    ),
    "in_endless_cache": (
        "X = functools.lru_cache(None)(len); X(P)",
        "functools._lru_cache_wrapper;cache;dict;tuple",
    ),
    "in_generator": ("def steps(value): yield\nX = steps(P); next(X)", r"generator steps\(\);value"),
    "in_new_generator": ("X = steps(P)", r"generator steps\(\);value"),
    "on_its_stack": (
        "def pending(values): yield [values.pop(), (yield)]\nX = pending([P]); next(X)",
        r"generator pending\(\)",
    ),
    "in_coroutine": (
        "async def wait(value): await asyncio.sleep(0)\nX = wait(P); X.send(None)",
        r"coroutine wait\(\);value",
    ),
    "in_exception": ("X = ValueError(P)", "ValueError;args;tuple"),
    "in_cause": ("X = KeyError(); X.__cause__ = Exception(P)", "KeyError;__cause__;Exception;args;tuple"),
    "in_traceback": (
        "def fail(value): 1 / 0\ntry: fail(P)\nexcept Exception as error: X = error",
        r"ZeroDivisionError;__traceback__;traceback;traceback;frame fail\(\);value",
    ),
    "in_frame": ("def here(value): return sys._getframe()\nX = here(P)", r"frame here\(\);value"),
    "in_thread_local": ("X = set_on(threading.local(), P)", "_thread._local;dict;dict"),
    "in_context": (
        "X = contextvars.Context(); X.run(contextvars.ContextVar('name').set, P)",
        r"\S*Context;\[guessed\];hamt;hamt_bitmap_node",
    ),
    "in_extension": ("import itertools; X = itertools.repeat(P)", r"itertools.repeat;\[guessed\]"),
}

# Source that holds the payload P from another kind of root, and the whole path to P.
ROOTS = [
    (
        "def serve(value, ready): ready.set(), time.sleep(1000)\n"
        "def start(values, ready): serve(values.pop(), ready)\n"
        "ready = threading.Event()\n"
        "threading.Thread(target=start, args=([P], ready), name='loader', daemon=True).start(); ready.wait()",
        r"\[thread loader\];serve\(\);value",
    ),
    (
        "sys.modules['helper'] = set_on(types.ModuleType('helper'), P)",
        r"\[module helper\];value",
    ),
    (
        "cycle = Plain(P); cycle.small = cycle; weak = weakref.ref(cycle); del cycle",
        r"\[unreachable\];Plain;value",
    ),
    ("ctypes.pythonapi.Py_IncRef(ctypes.py_object(Slotted(P)))", r"\[unreachable\];Slotted;value"),
    (
        "first = Plain(P); second = [first.value]",
        r"\[module target\];(first;Plain;value|second;list)",
    ),
]


@pytest.mark.every_build
def test_each_way_to_hold_an_object_is_followed_and_named(lab, build):
    cases = [
        (re.sub(r"\bX\b", name, source), rf"\[module target\];{name};{frames}")
        for name, (source, frames) in WAYS.items()
    ] + ROOTS
    sizes = [MIB + index * STEP for index in range(len(cases))]
    lines = [f"P = bytes({size})\n{source}\n" for size, (source, _) in zip(sizes, cases, strict=True)]
    # The source runs in a frame that ends, because the scan guesses at leftovers on a running frame's stack.
    found = scan(lab, lab.target(f"{IMPORTS}exec({''.join(lines)!r}); del P", python=build.executable))

    wrong = {}
    for size, (_, frames) in zip(sizes, cases, strict=True):
        paths = [ALSO_HELD.sub("", path) for path in found.sizes.of_sizes(size, size + STEP)]
        if build.is_free_threaded and "unreachable" in frames:
            assert paths == []
        elif len(paths) != 1 or not re.fullmatch(f"{frames};bytes", paths[0]):
            wrong[frames] = paths
    assert wrong == {}
    assert "secret" not in found.folded
    assert found.gaps == (
        {"no_pools": 1} if build.is_free_threaded else {"unknown_malloc": 1} if build.is_musl else {}
    )
    assert sum(found.sizes.values()) == found.info["bytes"]


GRAPHS = """
import array, collections, functools, gc, random, types
gc.disable()
class Plain: pass
class Slotted: __slots__ = "a", "b", "c"

def leaf(generator):
    size = int(generator.expovariate(1 / 30)) + 2
    return generator.choice([
        lambda: generator.random(), lambda: generator.getrandbits(size + 20) + 2000, lambda: "a" * size,
        lambda: "é" * size, lambda: "語" * size, lambda: "🐍" * size, lambda: bytes(size),
        lambda: bytearray(size), lambda: complex(size),
        lambda: array.array(generator.choice("bhd"), bytes(8 * size)),
    ])()

def with_attributes(thing, items):
    for name, item in zip("abc", items):
        setattr(thing, name, item)
    return thing

def names(items): return [str(id(item)) for item in items]
MAKERS = [
    list, tuple, collections.deque, lambda items: set(names(items)),
    lambda items: dict(enumerate(items, 5000)), lambda items: dict(zip(names(items), items)),
    lambda items: collections.OrderedDict(zip(names(items), items)),
    lambda items: with_attributes(Plain(), items), lambda items: with_attributes(Slotted(), items),
    lambda items: functools.partial(len, *items), lambda items: ValueError(*items),
]

def graph(seed):
    generator = random.Random(seed)
    makers, made = generator.sample(MAKERS, generator.randint(2, 6)), [[]]
    for _ in range(3000):
        n = int(generator.expovariate(1 / 6)) + 1
        items = [generator.choice(made) if generator.random() < 0.2 else leaf(generator) for _ in range(n)]
        made.append(generator.choice(makers)(items))
    for thing in made:
        if type(thing) is list:
            thing.append(generator.choice(made))
    return generator.sample(made, 1500)

def walk(root):
    seen, waiting = {}, [root]
    while waiting:
        thing = waiting.pop()
        if id(thing) not in seen and not isinstance(thing, (type, types.BuiltinFunctionType)):
            seen[id(thing)] = thing
            # gc.get_referents() leaves out a dict's keys when all of them are strings.
            waiting += gc.get_referents(thing) + (list(dict.keys(thing)) if isinstance(thing, dict) else [])
    return sum(map(sys.getsizeof, seen.values()))

seeds = list(map(int, sys.argv[1:]))
globals().update({f"graph{seed}": graph(seed) for seed in seeds})
def work(): return [walk(globals()[f"graph{seed}"]) for seed in seeds]
"""


def test_random_graphs_have_the_size_that_the_interpreter_gives_them(lab, build):
    seeds = random.Random(build.name).sample(range(1000), 6)
    target = lab.target(GRAPHS, python=build.executable, arguments=seeds)
    found = scan(lab, target)
    sizes = [found.holder(f"target.graph{seed}")["bytes"] for seed in seeds]
    assert sizes == pytest.approx(target.call(), rel=0.05)


BUFFERS = {
    "ascii": "'a' * MIB",
    "latin": "'é' * MIB",
    "wide": "'語' * MIB",
    "widest": "'🐍' * MIB",
    "subclass": "Text('語' * MIB)",
    "number": "-(1 << 8 * MIB)",
    "mutable": "bytearray(MIB)",
    "doubles": "array.array('d', range(MIB))",
    "shorts": "array.array('h', bytes(MIB))",
    "spare": "[None for _ in range(MIB)]",
    "file": "io.BytesIO(bytes(MIB))",
    "emptied": "dict.fromkeys(range(MIB)); list(map(emptied.pop, range(MIB)))",
}


def test_buffers_count_as_the_interpreter_counts_them(lab, build):
    source = "".join(f"{name} = {value}\n" for name, value in BUFFERS.items())
    source += f"def work(): return [sys.getsizeof(globals()[name]) for name in {list(BUFFERS)}]"
    target = lab.target(
        "import array, io\nclass Text(str): __slots__ = ()\n" + source, python=build.executable
    )
    found = scan(lab, target)
    sizes = {name: found.holder(f"target.{name}")["bytes"] for name in BUFFERS}
    assert sizes == pytest.approx(dict(zip(BUFFERS, target.call(), strict=True)), abs=128)


ARRAYS = """
import numpy
whole = numpy.ones((MIB, 3), "f4")
columns = numpy.ones((MIB, 5), "i2", order="F")
preview = numpy.ones(2 * MIB)[::1000][:3]
borrowed = numpy.frombuffer(bytes(7 * MIB), "u1")
boxed = numpy.array([bytes(MIB) for _ in range(9)], object)
repeated = numpy.broadcast_to(numpy.ones(1), (MIB, MIB))
untouched = numpy.empty(64 * MIB, "u1")
"""


def check_arrays(found):
    expected = {
        "whole": 12,
        "columns": 10,
        "preview": 16,
        "borrowed": 7,
        "boxed": 9,
        "repeated": 0,
        "untouched": 64,
    }
    sizes = {name: found.sizes.under(f"[module target];{name}") / MIB for name in expected}
    assert sizes == pytest.approx(expected, abs=0.01)
    assert found.sizes["[module target];preview;numpy.ndarray;base;numpy.ndarray"] >= 16 * MIB
    assert found.info["bytes"] - found.info["explained_bytes"] > 60 * MIB
    assert "is allocated but not resident" in found.log


def test_an_array_counts_its_data_and_a_view_holds_its_base(lab):
    check_arrays(scan(lab, lab.target(ARRAYS)))


TENSORS = """
import torch
ones = lambda mib: torch.ones(mib * MIB // 4)
plain = ones(3)
halves = list(ones(4).chunk(2))
sliver = ones(5)[7:9]
storage = ones(6).untyped_storage()
converted = torch.from_numpy(numpy.ones(7 * MIB, "u1"))
exported = ones(8).numpy()
shared = ones(9).share_memory_()
nowhere = torch.empty(MIB, device="meta")
model = torch.nn.Linear(1024, 1024, bias=False)
model(torch.ones(1024)).sum().backward()
totals = [model(torch.ones(1024)).sum(), model(torch.ones(1024)).sum().detach()]
sparse = ones(1).to_sparse()
"""


def test_a_tensor_counts_its_storage_once(lab, torch_python):
    found = scan(lab, lab.target(ARRAYS + TENSORS, python=torch_python))
    check_arrays(found)
    names = "plain", "halves", "sliver", "storage", "converted", "exported", "shared"
    expected = {name: mib for mib, name in enumerate(names, 3)} | {"nowhere": 0, "model": 8, "sparse": 3}
    sizes = {name: found.sizes.under(f"[module target];{name}") / MIB for name in expected}
    assert sizes == pytest.approx(expected, abs=0.02)
    assert found.sizes["[module target];model;Linear;weight;Parameter;grad"] == 4 * MIB

    with_graphs = {h["name"]: h["autograd_tensors"] for h in found.result["holders"] if h["autograd_tensors"]}
    assert with_graphs == {"target.totals": 1}
    assert found.gaps == {}


def test_siblings_are_one_line_and_a_linked_list_is_a_short_one(lab):
    target = lab.target("""
class Node:
    def __init__(self, next): self.next = next
history = [{"loss": i / 3} for i in range(100_000)]
head = None
for _ in range(100_000): head = Node(head)
def work(): return sys.getsizeof(history[0]), sys.getsizeof(head)
""")
    found, (dict_bytes, node_bytes) = scan(lab, target), target.call()
    assert found.sizes["[module target];history;list;dict"] == 100_000 * dict_bytes
    assert found.holder("target.history")["detail"] == "list → 100,000 dict"
    links = [path for path in found.sizes if path.startswith("[module target];head;")]
    assert len(links) <= 3 and found.sizes.under("[module target];head") == 100_000 * node_bytes


def test_the_most_informative_holder_is_charged_and_the_other_is_named(lab):
    found = scan(
        lab,
        lab.target("""
import logging, weakref
logging.cached = far = [([bytes(8 * MIB)],)]
near = bytes(4 * MIB)
buried = {1: [near], 2: bytes(2 * MIB)}
class Plain: pass
watched = Plain(); watched.data = bytes(MIB)
watchers = weakref.WeakSet([watched]), weakref.proxy(watched), weakref.WeakValueDictionary(a=watched)
"""),
    )
    assert found.sizes["[module target];far;list;tuple;list;bytes;[also held by logging.cached]"] > 8 * MIB
    near = found.holder("target.near")
    assert (near["also_held_by"], near["shared_bytes"]) == ("target.buried", near["bytes"])
    assert "stays alive through target.buried" in near["remedy"]
    assert found.holder("target.buried")["bytes"] == pytest.approx(2 * MIB, abs=1024)
    assert found.holder("target.watched.data")["also_held_by"] is None


@pytest.mark.parametrize("allocator", ["pymalloc", "malloc"])
def test_unreachable_objects_are_listed_by_cause_and_freed_ones_are_left_out(lab, monkeypatch, allocator):
    monkeypatch.setenv("PYTHONMALLOC", allocator)
    target = lab.target("""
import gc
gc.collect(), gc.disable()
class Ring: __slots__ = "next"
rings, texts = [Ring() for _ in range(50_000)], [f"{i:99}" for i in range(50_000)]
blobs = [b"%9000d" % i for i in range(999)]
sizes = [sum(map(sys.getsizeof, each[::2])) for each in (rings, texts, blobs)]
for ring in rings[::2]: ring.next = ring
for lost in texts[::2] + blobs[::2]: ctypes.pythonapi.Py_IncRef(ctypes.py_object(lost))
del rings, texts, blobs, ring, lost
def work(): return sizes
""")
    found = scan(lab, target)
    holders = [
        found.holder(f"[unreachable] {name}", held_through=through)
        for name, through in [("Ring", "cycle"), ("str", "c_code"), ("bytes", "c_code")]
    ]
    assert [holder["bytes"] for holder in holders] == pytest.approx(target.call(), rel=0.01)
    assert "gc.collect()" in holders[0]["remedy"] and found.gaps == {}


def test_a_scattered_linked_list_is_read_in_bulk_and_counted_in_full(lab):
    source = """
import random
class Node:
    __slots__ = "next", "a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m"
def build():
    nodes = [Node() for _ in range(400_000)]
    random.Random(1).shuffle(nodes)
    for node, following in zip(nodes, nodes[1:]): node.next = following
    return nodes[0]
head = build()
def work(): return 400_000 * sys.getsizeof(head)
"""
    target = lab.target(source)
    found = scan(lab, target)
    assert found.sizes.under("[module target];head") == target.call()
