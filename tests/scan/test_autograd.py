"""torch's C++ objects: autograd graphs, saved tensors and views. scripts/torch-versions.sh runs these too."""

import re

import pytest
from harness import MIB, RELEASE, report
from scans import PRELOADS, preloading, scan

pytestmark = pytest.mark.parallel

GRAPHS = """
import torch
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(64, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 64))
def loss_of(): return model(torch.randn(256, 64)).pow(2).mean()
def saved_bytes():
    weights, saved = {it.data_ptr() for it in model.parameters()}, {}
    def note(tensor):
        saved[tensor.data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss = loss_of()
    return sum(size for address, size in saved.items() if address not in weights)

first, second = torch.zeros(()), torch.zeros(())
for _ in range(40):
    first += loss_of()
    second = second + loss_of()
latest = loss_of()
addresses = torch.tensor([it.data_ptr() + 16 * i for it in model.parameters() for i in range(50_000)])

class Remember(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(torch.ones(MIB))
        context.notes = bytes(2 * MIB)
        return x.clone()
custom = Remember.apply(torch.ones(1, requires_grad=True))
def work(): return saved_bytes()
"""


@pytest.mark.parametrize("allocator", PRELOADS)
def test_two_graphs_over_one_model_each_have_their_own_nodes_and_saved_tensors(lab, torch_python, allocator):
    target = lab.target(GRAPHS, python=torch_python, prefix=preloading(allocator))
    found, step_bytes = scan(lab, target, program=RELEASE), target.call()
    for name in "first", "second":
        holder = found.holder(f"target.{name}")
        assert holder["bytes"] == pytest.approx(40 * step_bytes, rel=0.05)
        assert holder["autograd_bytes"] > 0.99 * holder["bytes"] and holder["estimated_bytes"] < 4096
        assert 320 <= holder["autograd_nodes"] <= 324
        assert holder["autograd_kinds"].startswith("80 AddmmBackward0, 80 TBackward0, 40 ")
        assert "detach()" in holder["remedy"]
    latest = found.holder("target.latest")
    assert latest["bytes"] == pytest.approx(step_bytes, rel=0.05) and latest["remedy"] is None
    assert found.sizes.under("[module target];model") == pytest.approx(2 * 4 * 64 * 1024, rel=0.1)
    assert found.holder("target.custom")["bytes"] == pytest.approx(6 * MIB, rel=0.02)
    assert (
        found.sizes.under("[unreachable];Tensor")
        + found.sizes.under("[unreachable];Tensor with autograd graph")
        < MIB
    )
    assert any(
        re.search(r";first;.*;\[autograd graph\];\w+Backward0;saved tensors$", it) for it in found.sizes
    )
    assert found.assert_explained(target)["lost_bytes"] < 8 * MIB and found.gaps == {}


def test_nodes_without_saved_tensors_and_small_views_are_sized_and_told(lab, torch_python):
    target = lab.target(
        """
import torch
torch.set_num_threads(1)
libc.mallinfo2.restype = type("Info", (ctypes.Structure,), {"_fields_": [("words", c_size_t * 10)]})
def used(): return sum(libc.mallinfo2().words[4:8:3])
weight = torch.ones(4, requires_grad=True)
def step():
    hidden = weight
    for _ in range(60): hidden = torch.tanh(hidden + weight)
    loss = hidden.sum()
    loss.backward()
    return loss
step()
before = used()
history = [step() for _ in range(300)]
size = used() - before
corners = [torch.ones(512, 1024)[:2, :2] for _ in range(5)]
labels = torch.ones(2 * MIB).share_memory_()[:8]
rows = list(torch.ones(64, 32768))
def work(): return size
""",
        python=torch_python,
    )
    found = scan(lab, target)
    history = found.holder("target.history")
    assert history["bytes"] == pytest.approx(target.call(), rel=0.1)
    assert history["autograd_kinds"] == "18,000 AddBackward0, 18,000 TanhBackward0, 300 SumBackward0"
    assert "36,301 nodes: 18,000 AddBackward0" in report(found.path, "-f", "summary")

    corners, labels, rows = (found.holder(f"target.{name}") for name in ("corners", "labels", "rows"))
    assert corners["unviewed_bytes"] == 5 * (2 * MIB - 16) and "clone()" in corners["remedy"]
    assert labels["has_shared_storage"] and "small part of their shared memory" in labels["detail"]
    assert rows["bytes"] > 8 * MIB and (rows["unviewed_bytes"], rows["remedy"]) == (0, None)
