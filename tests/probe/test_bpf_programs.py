"""Properties of the BPF programs, as compiled by clang and by the kernel's JIT."""

import ctypes
import os
import re
import struct
from pathlib import Path

from harness import ROOT
from system_calls import SYS_BPF

PROG_GET_FD_BY_ID, OBJ_GET_INFO_BY_FD = 13, 15
# movabs $address, %r9; add %gs:offset, %r9
PER_CPU_STACK_PROLOGUE = re.compile(rb"\x49\xb9.{8}\x65\x4c\x03", re.S)


def bpf(command, attributes):
    result = ctypes.CDLL(None).syscall(SYS_BPF, command, attributes, len(attributes))
    assert result >= 0
    return result


def machine_code(program_id):
    fd = bpf(PROG_GET_FD_BY_ID, struct.pack("III", program_id, 0, 0))
    code = ctypes.create_string_buffer(1 << 20)
    info = ctypes.create_string_buffer(struct.pack("16xI4xQ48x", len(code), ctypes.addressof(code)), 80)
    bpf(OBJ_GET_INFO_BY_FD, struct.pack("IIQ", fd, len(info), ctypes.addressof(info)))
    os.close(fd)
    return code.raw[: struct.unpack_from("I", info, 16)[0]]


def test_no_uprobe_program_keeps_its_stack_in_per_cpu_memory(lab, link_kind):
    """A program with a per-CPU stack is corrupted when another run of the same program preempts it."""
    profiler = lab.attach(lab.target(""))
    descriptors = [path.read_text() for path in Path(f"/proc/{profiler.process.pid}/fdinfo").iterdir()]
    uprobes = [
        int(re.search(r"prog_id:\t(\d+)", text)[1]) for text in descriptors if "prog_type:\t2\n" in text
    ]
    assert len(uprobes) == 2
    for code in map(machine_code, uprobes):
        assert len(code) > 1000
        assert not PER_CPU_STACK_PROLOGUE.search(code)
    profiler.stop()


def test_each_uprobe_program_has_the_tail_call_that_prevents_a_per_cpu_stack():
    """Only some kernels use per-CPU stacks, so the test above cannot fail on the others."""
    programs = (ROOT / "build/bpf/capture.bpf.o").read_bytes()
    call_of_bpf_tail_call = struct.pack("<BBhi", 0x85, 0, 0, 12)
    assert programs.count(call_of_bpf_tail_call) == (ROOT / "bpf/capture.bpf.c").read_text().count('SEC("u')
