/* The constants that describe arm64 to the rest of the program. The x86 header explains each of them. */
#pragma once

/* EM_AARCH64 */
#define ELF_MACHINE 183
#define USER_ADDRESS_BITS 48
#define KERNEL_PAGE_BYTES_MAX 65536U
#define THREAD_LOCAL_BYTES_ABOVE (64U << 10)

#define WATCHPOINT_TRAPS_EARLY true
/* Most functions begin by saving the return address, and a return probe must come before that. */
#define STEPPING_IS_USUAL true

#define DETOUR_JUMP_BYTES 4
/* A branch reaches 128 MiB. The rest is left for the size of the library. */
#define DETOUR_REACH_BYTES (112ULL << 20)
#define SYSCALL_STUB_BYTES 96
