"""The numbers of the system calls that tests make or forbid, for this machine's processor."""

import platform

IS_X86 = platform.machine() == "x86_64"

SYS_BPF, SYS_EXIT, SYS_MADVISE, SYS_MEMFD_CREATE, SYS_PERF_EVENT_OPEN, SYS_PTRACE = (
    (321, 60, 28, 319, 298, 101) if IS_X86 else (280, 93, 233, 279, 241, 117)
)
# No kernel has a call with this number.
SYS_UNUSED = 999
