"""Leaks of native memory, behind a Python variable or without one."""

import re

import pytest
from harness import RELEASE
from leaking import Watch, running
from scans import STRUCTURES

pytestmark = pytest.mark.parallel


def test_a_graph_that_grows_has_its_variable_and_the_line_that_adds_to_it(lab, torch_python, mode):
    source = """
import torch
torch.set_num_threads(1)
weight, total, average = torch.ones(5000, requires_grad=True), torch.zeros(()), torch.zeros(())
def step(number):
    global total, average, loss
    loss = (weight * 2).exp().sum()
    total += loss
    average = 0.9 * average + (weight * 3).exp().mean()
    kept.append(torch.ones(100, 100)[0, :2])
"""
    watch = Watch(lab, running(lab, source, python=torch_python), program=RELEASE)
    for holder, text in ("total", "total += loss"), ("average", "average = 0.9"):
        leak = watch.assert_kept_at(holder, text)
        assert re.match(
            r"a tensor whose autograd graph has [\d,]+ nodes, .* such as \w+Backward0", leak["detail"]
        )
        assert "ExpBackward0" in [kind["type"] for kind in leak["objects"]]
        assert "detach()" in leak["remedy"] and leak["autograd_nodes"] > 100
    assert "small view" in watch.assert_kept_at("kept", "kept.append")["remedy"]
    watch.scanned(2, 0)
    leaks = {leak["holder"]: leak["bytes_per_second"] for leak in watch.stop()["leaks"]}
    assert leaks.keys() == {"kept", "total", "average"}
    assert leaks["total"] == pytest.approx(leaks["kept"] / 2, rel=0.3)


def test_tables_of_arrow_and_polars_that_are_replaced_by_larger_ones(lab, torch_python):
    source = """
import pandas, polars
def texts(): return pandas.DataFrame({"text": [make(5000).hex() for _ in range(10)]})
def numbers(): return polars.select(a=polars.int_range(20_000) * 2)
notes, prices = texts(), numbers()
def step(number):
    global notes, prices
    notes = pandas.concat([notes, texts()], ignore_index=True)
    prices = polars.concat([prices, numbers()], rechunk=False)
    time.sleep(0.04)
"""
    watch = Watch(lab, running(lab, source, python=torch_python), program=RELEASE)
    for holder in "notes", "prices":
        leak = watch.assert_kept_at(holder, f".concat([{holder}")
        assert leak["estimated_bytes"] > leak["bytes"] / 2 and "estimated" in leak["detail"]
    watch.scanned(4, 0)
    leaks = {leak["holder"]: leak["bytes_per_second"] for leak in watch.stop()["leaks"]}
    assert leaks.keys() == {"notes", "prices"} and leaks["prices"] == pytest.approx(
        1.6 * leaks["notes"], rel=0.25
    )


def test_native_memory_grows_behind_an_object_in_a_library_and_without_a_pointer(lab):
    source = """
root = structures.build_tree(1, 10)
model = ctypes.pythonapi.PyCapsule_New(root, 0, 0)
def extend(): structures.grow(root, 40_000)
def register(): structures.add_to_registry(30_000)
def lose(): structures.lose_block(20_000)
def step(number): extend(), register(), lose()
"""
    watch = Watch(lab, running(lab, STRUCTURES + source))
    expected = [("model", "extend"), ("[library structures.so]", "register"), (None, "lose")]

    def found(result):
        return [(leak["holder"], leak["kept_at"] and leak["kept_at"]["function"]) for leak in result["leaks"]]

    watch.until(
        lambda result: found(result) == expected and "no pointer" in result["leaks"][2]["detail"],
        "three leaks",
    )
    model, library, lost = watch.stop()["leaks"]
    assert model["bytes_per_second"] == pytest.approx(2 * lost["bytes_per_second"], rel=0.35)
    assert "native code adds to it" in model["kept_at_detail"] and "No Python variable" in library["remedy"]
    [holder] = [it for it in watch.latest["holders"] if it["name"] == "[lost] blocks of up to 32.0 KiB"]
    assert holder["verdict"] == "growing" and "allocated in lose (" in holder["detail"]
