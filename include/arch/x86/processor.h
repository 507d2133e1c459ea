/*
 * The constants that describe x86-64 to the rest of the program. Each folder of include/arch has the same
 * headers, and the Makefile puts one of those folders on the include path.
 */
#pragma once

/* EM_X86_64, the value of e_machine in an ELF file. */
#define ELF_MACHINE 62
/* The kernel gives out no wider address, unless a program asks for one. */
#define USER_ADDRESS_BITS 47
/* The largest page size that a kernel can have. */
#define KERNEL_PAGE_BYTES_MAX 4096U
/* How far above a thread's descriptor its thread-local variables can reach. On x86-64 they lie below it. */
#define THREAD_LOCAL_BYTES_ABOVE 0U

/* Whether a watchpoint traps before the store has changed the word. */
#define WATCHPOINT_TRAPS_EARLY false
/* Whether the kernel has to single-step the probe on a typical allocator function. */
#define STEPPING_IS_USUAL false

/* arch/detour.h and arch/syscall_stub.h describe these. */
#define DETOUR_JUMP_BYTES 5
#define DETOUR_REACH_BYTES (1ULL << 30)
#define SYSCALL_STUB_BYTES 80
